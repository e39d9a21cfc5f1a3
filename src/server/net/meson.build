server_sources += files('connection.c', 'listener.c')
