core_sources += files(
  'attend.c',
  'attention_masks.c',
  'convolve.c',
  'normalize.c',
  'pool.c',
  'quantize.c',
  'sliding.c',
)
