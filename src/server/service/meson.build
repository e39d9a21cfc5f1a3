server_sources += files('call.c', 'loader.c', 'memory.c', 'service.c')
