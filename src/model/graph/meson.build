model_sources += files('check.c', 'edit.c', 'evaluate.c', 'graph.c', 'load_memory.c', 'signature.c', 'stored_list.c', 'types.c')
