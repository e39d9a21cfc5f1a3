function_libs = []
foreach isa, flags : isas
  function_libs += static_library('functions_' + isa, 'functions.c', c_args: flags, dependencies: base_dep)
endforeach

kernel_tests = {}
foreach name : ['blockwise', 'bytes', 'images', 'int16', 'layouts', 'product', 'quantized', 'simd', 'transformer']
  program = executable(
    'test_' + name,
    'test_' + name + '.c',
    link_with: function_libs,
    dependencies: [core_dep, support_dep],
  )
  kernel_tests += {name: program}
  test(name, program, suite: ['kernels', 'threaded'], timeout: 300)
endforeach

test(
  'pool',
  executable(
    'test_pool',
    'test_pool.c',
    dependencies: [core_dep, support_dep],
  ),
  suite: ['kernels', 'threaded'],
)

# The AVX-512 variant again, on an emulated CPU with and without AMX. These objects come first in the
# link, so the real ones are never taken from the core library. This tests the variant's logic on any
# x86 machine, but not the instructions that the compiler makes of it.
if 'avx512' in isas and get_option('b_sanitize') == 'none'
  emulated_avx512 = static_library(
    'emulated_avx512',
    [isa_sources, 'functions.c', meson.project_source_root() / 'src/core/simd/isa.c'],
    c_args: ['-DSIMD_AVX512', '-Wno-psabi'],
    include_directories: 'emulated',
    dependencies: core_deps,
    override_options: ['optimization=0', 'debug=false'],
  )
  foreach name, program : kernel_tests
    emulated = executable(
      'test_' + name + '_emulated',
      objects: program.extract_all_objects(recursive: false),
      link_whole: emulated_avx512,
      link_with: function_libs,
      dependencies: [core_dep, support_dep],
    )
    test(name + ' on emulated AVX-512', emulated, args: 'avx512', suite: 'kernels', timeout: 300)
    if name in ['images', 'int16', 'product', 'quantized']
      test(name + ' on emulated AMX', emulated, args: 'amx', env: {'EMULATE_AMX': '1'}, suite: 'kernels', timeout: 300)
    endif
  endforeach
endif
