small_sources += files('file.c', 'location.c')
