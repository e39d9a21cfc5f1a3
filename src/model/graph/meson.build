model_sources += files('check.c', 'edit.c', 'graph.c', 'load_memory.c', 'signature.c', 'stored_list.c')
