model_sources += files('families.c', 'flow.c', 'imported.c', 'list.c', 'sequences.c')
