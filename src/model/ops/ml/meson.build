model_sources += files('categories.c', 'families.c', 'features.c', 'linear.c', 'ml.c', 'text.c', 'tree_lists.c', 'trees.c')
