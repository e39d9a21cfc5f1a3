core_sources += files(
  'attention.c', 'bands.c', 'bf16.c', 'blocks.c', 'chain.c', 'common.c', 'conv.c', 'key_window.c', 'norm.c',
  'pooling.c', 'product.c', 'quantized.c', 'quantized_conv.c', 'unfold.c', 'winograd.c',
)
isa_sources += files(
  'kernels/activate.c', 'kernels/amx.c', 'kernels/attention.c', 'kernels/bf16.c', 'kernels/depthwise.c',
  'kernels/finish.c', 'kernels/multiply.c', 'kernels/norm.c', 'kernels/pack.c', 'kernels/pooling.c',
  'kernels/quantize.c', 'kernels/table.c', 'kernels/winograd.c',
)
