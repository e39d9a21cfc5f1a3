server_sources += files('metadata.c', 'profiling.c', 'statistics.c')
