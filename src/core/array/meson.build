core_sources += files('array.c', 'dtype.c', 'layout.c', 'shape.c', 'stack.c', 'view.c')
