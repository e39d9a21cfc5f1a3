model_sources += files('categories.c', 'features.c', 'linear.c', 'ml.c', 'text.c', 'tree_lists.c', 'trees.c')
model_sources += files('neighbors.c', 're2_search.c', 're2_syntax.c', 'strings.c', 'vectorizers.c')
