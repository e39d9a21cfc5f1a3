core_sources += files(
  'along.c', 'blas.c', 'cast.c', 'copy.c', 'elementwise.c', 'join.c', 'lines.c', 'loop.c', 'move.c',
  'reduce.c', 'scalar_kernels.c',
)
isa_sources += files('kernels/elementwise.c', 'kernels/reduce.c')
