core_sources += files('heap.c', 'jobs.c', 'module.c', 'stream.c')
