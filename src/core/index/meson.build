core_sources += files('gather.c', 'resample.c', 'search.c')
