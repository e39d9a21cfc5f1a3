core_sources += files('cpu_count.c', 'workers.c')
