model_sources += files(
  'byte_layer.c',
  'dynamic_dense.c',
  'expanded.c',
  'integer.c',
  'linear.c',
  'quantized.c',
  'static_layers.c',
)
