small_sources += files(
  'blockwise_dense.c',
  'blockwise_gather.c',
  'byte_layer.c',
  'byte_steps.c',
  'composites.c',
  'dynamic_dense.c',
  'expanded.c',
  'integer.c',
  'linear.c',
  'quantized.c',
  'static_layers.c',
)
