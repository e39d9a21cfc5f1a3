core_sources += files(
  'along.c', 'blas.c', 'cast.c', 'copy.c', 'create.c', 'device.c', 'elementwise.c', 'formula.c', 'gather.c', 'join.c', 'lines.c', 'loop.c',
  'move.c', 'move_bytes.c', 'nd4j.c', 'permute.c', 'picks.c', 'random.c', 'reduce.c', 'remap.c', 'scalar_kernels.c', 'search.c', 'square.c', 'strip.c', 'unique.c',
)
isa_sources += files('kernels/elementwise.c', 'kernels/reduce.c', 'kernels/rows.c')
