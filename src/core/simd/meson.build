core_sources += files('isa.c')

# Tracking variables through unrolled kernels doubles the time to compile them, so keep only lines.
lines_only = get_option('debug') ? ['-g1'] : []

# The fuzzers run the baseline kernels, and save minutes by not instrumenting the others.
wide = lines_only + meson.get_external_property('wide_kernel_args', [])

isas += {'baseline': lines_only}
if host_machine.cpu_family() == 'x86_64'
  isas += {
    'avx2': wide + ['-DSIMD_AVX2', '-mavx2', '-mfma', '-mtune=haswell'],
    'avx512': wide + ['-DSIMD_AVX512', '-mavx512f', '-mavx512bw', '-mavx512dq', '-mavx512vl', '-mfma'],
  }
elif host_machine.cpu_family() == 'aarch64'
  # GCC's first scheduling pass moves loads up until a tile's sums no longer fit in the registers.
  isas += {'neon': wide + ['-DSIMD_NEON'] + cc.get_supported_arguments('-fno-schedule-insns')}
endif
