model_sources += files('batched_scan.c', 'flow.c', 'imported.c', 'list.c', 'sequences.c')
