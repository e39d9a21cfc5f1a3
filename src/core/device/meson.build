core_sources += files('heap.c', 'jobs.c', 'module.c', 'nn.c', 'ops.c', 'stream.c')
