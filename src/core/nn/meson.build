# A folder includes only those before it.
core_sources += files(
  'common/checks.c', 'common/scan.c', 'common/scratch.c', 'common/sliding.c',
  'weights/bands.c', 'weights/blockwise.c', 'weights/device.c', 'weights/weights.c',
  'quantize/quantize.c', 'quantize/table.c',
  'matmul/blocks.c', 'matmul/einsum.c', 'matmul/int8.c', 'matmul/matmul.c',
  'pool/general.c', 'pool/pool.c',
  'conv/chain.c', 'conv/conv.c', 'conv/general.c', 'conv/int8.c',
  'conv/overlap.c', 'conv/unfold.c', 'conv/winograd.c',
  'norm/norm.c',
  'attention/attention.c', 'attention/fused.c', 'attention/general.c', 'attention/key_window.c',
  'attention/masks.c', 'attention/relative.c', 'attention/rotary.c',
  'rnn/linear_attention.c', 'rnn/rnn.c',
  'resize/resize.c',
  'signal/fft.c', 'signal/filters.c', 'signal/fourier.c',
  'vision/blend.c', 'vision/columns.c', 'vision/grids.c', 'vision/regions.c', 'vision/suppress.c',
)
isa_sources += files(
  'common/activate_kernel.c',
  'weights/amx_kernel.c', 'weights/format_bf16.c', 'weights/format_blockwise.c', 'weights/format_f32.c',
  'weights/format_i8x2.c', 'weights/format_i8x4.c', 'weights/format_i8x4_vnni.c', 'weights/int8_finish_kernel.c',
  'quantize/quantize_kernel.c',
  'pool/pool_kernel.c',
  'conv/depthwise_kernel.c', 'conv/winograd_kernel.c',
  'norm/norm_kernel.c',
  'attention/scores_kernel.c',
  'rnn/state_kernel.c',
  'vision/vision_kernel.c',
)
