# The CUDA module. tests/gpu compiles the same sources for the emulation.
gpu_host_sources = files('module.cpp', 'stream.cpp')
gpu_kernel_names = [
  'along', 'attention', 'blas', 'conv', 'implicit', 'map', 'norm', 'pool', 'product', 'ragged', 'reduce', 'take',
  'winograd',
]
gpu_source_dir = meson.current_source_dir()

# Meson's own CUDA support would hand nvcc the sanitizers' flags, and wants a full toolkit.
nvcc = find_program('nvcc', '/usr/local/cuda/bin/nvcc', required: get_option('cuda'))
if not nvcc.found()
  subdir_done()
endif
cuda_major = run_command(nvcc, '--version', check: true).stdout().split('release ')[1].split('.')[0]
if not get_option('cuda').require(cuda_major.to_int() >= 12, error_message: 'nvcc must be 12 or later').allowed()
  subdir_done()
endif

# One compilation to PTX, from which come the code for each chip and, on later ones, the driver's own.
gpu_targets = '--generate-code=arch=compute_80,code=[sm_80,sm_90,compute_80]'
gpu_compile = [
  nvcc, '-c', '@INPUT@', '-o', '@OUTPUT@', '-MD', '-MF', '@DEPFILE@', '-I', fs.parent(gpu_source_dir),
  '-std=c++17', '-O2', gpu_targets, '--Werror=all-warnings',
  '--compiler-options=-fPIC,-fvisibility=hidden,-Wall,-Wextra,-Wno-missing-field-initializers,-Wno-unknown-pragmas,-Werror',
]
gpu_sources = gpu_host_sources
foreach name : gpu_kernel_names
  gpu_sources += files(name + '.cu')
endforeach
gpu_objects = []
foreach source : gpu_sources
  gpu_objects += custom_target(input: source, output: '@BASENAME@.o', depfile: '@BASENAME@.d', command: gpu_compile)
endforeach

# NVIDIA's Python packages have cuBLAS under its versioned name alone.
gpu_module = custom_target(
  input: gpu_objects,
  output: 'libbatchd-cuda.so',
  command: [
    nvcc, '--shared', '@INPUT@', '-o', '@OUTPUT@', gpu_targets, '--cudart=static', '--cudadevrt=none',
    '--no-device-link', '-l:libcublas.so.' + cuda_major,
    '--linker-options=--no-undefined,--version-script=' + gpu_source_dir / 'exports.map',
  ],
  depend_files: 'exports.map',
  build_by_default: true,
  install: true,
  install_dir: 'lib/batchd',
  install_tag: 'cuda',
)
