server_sources += files('index.c', 'metadata.c', 'profiling.c', 'statistics.c')
