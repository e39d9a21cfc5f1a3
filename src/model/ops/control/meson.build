model_sources += files('flow.c', 'imported.c', 'list.c', 'sequences.c')
