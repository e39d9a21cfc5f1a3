model_sources += files(
  'activation.c',
  'conv.c',
  'families.c',
  'fused_attention.c',
  'layer.c',
  'layout.c',
  'normalization.c',
  'pool.c',
  'product.c',
  'stages.c',
  'window.c',
)
