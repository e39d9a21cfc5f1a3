# The emulation: src/gpu compiled for the host, against the stand-ins for CUDA in emulation/.
emulation_args = ['-Wno-missing-field-initializers', '-Wno-unknown-pragmas', '-fno-strict-aliasing', '-g1']
if get_option('b_sanitize') == 'thread'
  # ThreadSanitizer cannot follow the fibers. It still sees the emulation's lock and its copies.
  emulation_args += '-fno-sanitize=thread'
endif
emulation_dep = declare_dependency(
  compile_args: emulation_args,
  include_directories: include_directories('emulation/include', '.'),
  dependencies: [dependency('openblas', include_type: 'system'), dependency('threads')],
)
emulation_lib = static_library(
  'emulation',
  files(
    'emulation/blas.cpp', 'emulation/blocks.cpp', 'emulation/devices.cpp', 'emulation/fiber.cpp',
    'emulation/memory.cpp', 'emulation/streams.cpp',
  ),
  dependencies: emulation_dep,
  gnu_symbol_visibility: 'hidden',
  override_options: strict,
)

# Meson takes a .cu file for nvcc's, so each is included from a C++ one.
emulated_sources = gpu_host_sources
foreach name : gpu_kernel_names
  emulated_sources += configure_file(
    input: 'emulation/source.cpp.in',
    output: name + '.cpp',
    configuration: {'NAME': name},
  )
endforeach
emulated_module = shared_module(
  'batchd-cuda-emulation',
  emulated_sources,
  include_directories: [include_directories('emulation/include'), src_include],
  link_whole: emulation_lib,
  dependencies: emulation_dep,
  gnu_symbol_visibility: 'hidden',
  override_options: strict,
)

# These programs take their module from the environment, so they run on a real GPU as they are.
on_emulation = {'BATCHD_CUDA_MODULE': emulated_module.full_path(), 'OPENBLAS_NUM_THREADS': '1'}
twins = static_library('twins', 'twins.c', dependencies: array_test_deps)
foreach name : ['ops', 'layers', 'module']
  program = executable('test_' + name, 'test_' + name + '.c', link_with: twins, dependencies: array_test_deps)
  test('gpu_' + name, program, env: on_emulation, depends: emulated_module, suite: 'gpu', timeout: 300)
endforeach

test(
  'gpu_emulation',
  executable(
    'test_emulation',
    'test_emulation.cpp',
    include_directories: [include_directories('emulation/include'), src_include],
    link_with: emulation_lib,
    dependencies: [emulation_dep, support_dep],
  ),
  suite: 'gpu',
)
