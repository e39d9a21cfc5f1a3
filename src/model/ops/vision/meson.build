small_sources += files('boxes.c', 'fold.c', 'images.c', 'warps.c')
