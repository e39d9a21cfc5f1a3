model_sources += files('boxes.c', 'fold.c', 'warps.c')
