model_sources += files(
  'activation.c',
  'attention.c',
  'channels_last.c',
  'epilogue.c',
  'fold_scales.c',
  'lower.c',
  'match.c',
  'normalization.c',
  'passes.c',
  'quantized.c',
  'rewrite.c',
  'simplify.c',
)
