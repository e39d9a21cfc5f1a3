core_sources += files(
  'attend.c',
  'convolve.c',
  'normalize.c',
  'pool.c',
  'quantize.c',
  'sliding.c',
)
