model_sources += files('categories.c', 'features.c', 'linear.c', 'ml.c', 'text.c', 'tree_lists.c', 'trees.c')
