core_sources += files('cast.c', 'copy.c', 'elementwise.c', 'loop.c', 'move.c', 'scalar_kernels.c')
isa_sources += files('kernels/elementwise.c')
