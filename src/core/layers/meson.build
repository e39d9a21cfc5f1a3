core_sources += files(
  'attend.c',
  'convolve.c',
  'normalize.c',
  'pool.c',
  'sliding.c',
)
