model_sources += files(
  'dynamic_dense.c',
  'expanded.c',
  'families.c',
  'integer.c',
  'linear.c',
  'quantized.c',
  'static_layers.c',
)
