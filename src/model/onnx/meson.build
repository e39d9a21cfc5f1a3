model_sources += files('../graph.c', '../graph_check.c', '../graph_edit.c', '../signature.c')
model_sources += files('types.c')
