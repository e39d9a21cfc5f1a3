core_sources += files('isa.c', '../threads/cpu_count.c', '../threads/pool.c')

isas += {'baseline': []}
if host_machine.cpu_family() == 'x86_64'
  isas += {
    'avx2': ['-DSIMD_AVX2', '-mavx2', '-mfma', '-mtune=haswell'],
    'avx512': ['-DSIMD_AVX512', '-mavx512f', '-mavx512bw', '-mavx512dq', '-mavx512vl', '-mfma'],
  }
elif host_machine.cpu_family() == 'aarch64'
  isas += {'neon': ['-DSIMD_NEON']}
endif
