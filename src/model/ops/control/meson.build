small_sources += files('batched_scan.c', 'flow.c', 'imported.c', 'list.c', 'optional.c', 'sequences.c')
