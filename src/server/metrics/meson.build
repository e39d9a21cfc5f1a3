server_sources += files('metrics.c')
