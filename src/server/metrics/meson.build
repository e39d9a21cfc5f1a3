server_sources += files('exposition.c', 'metrics.c', 'versions.c')
