executable(
  'fma_peak',
  'fma_peak.c',
  c_args: ['-march=native', '-ffp-contract=fast'],
  build_by_default: false,
  override_options: strict,
)
