server_sources += files('deferred.c', 'index.c', 'metadata.c', 'profiling.c', 'regions.c', 'statistics.c')
