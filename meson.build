project(
  'batchd', 'c', 'cpp',
  version: '0.1.0',
  meson_version: '>=1.0',
  default_options: ['c_std=gnu11', 'cpp_std=c++17', 'optimization=2', 'debug=true', 'warning_level=2'],
)

fs = import('fs')
cc = meson.get_compiler('c')

# A sum must round the same way wherever it is computed, so the compiler may not fuse a multiply
# and an add on its own. Kernels ask for fused instructions by name.
add_project_arguments('-D_GNU_SOURCE', '-ffp-contract=off', '-fno-math-errno', language: ['c', 'cpp'])
add_project_arguments(
  '-Wshadow', '-Wvla', '-Wstrict-prototypes', '-Wmissing-prototypes', '-Wno-missing-field-initializers',
  language: 'c',
)

# It takes 100 kB off the daemon.
add_project_link_arguments(cc.get_supported_link_arguments('-Wl,-z,pack-relative-relocs'), language: ['c', 'cpp'])

# Source must compile without a warning; tests need not.
strict = ['werror=true']
# For code in which a request spends next to no time. As an argument, it wins over a packager's CFLAGS.
small = get_option('optimization') in ['2', 'plain'] ? ['-Os'] : []
src_include = include_directories('src')
version_args = ['-DBD_VERSION="@0@"'.format(meson.project_version())]

subdir('src/base')
subdir('src/core')
if not get_option('engine_only')
  subdir('src/batching')
  subdir('src/image')
  subdir('src/model')
  subdir('src/text')
  subdir('src/gpu')
  subdir('src/fetch')
  subdir('src/config')
  subdir('src/serving')
  subdir('src/server')
  subdir('src/cli')
  executable('batchd', dependencies: cli_dep, install: true)
  subdir('tools/operator_docs')
  subdir('bench')
  subdir('conf')
  subdir('systemd')
  subdir('man')
  subdir('completions')
endif

cmocka_dep = dependency('cmocka', required: get_option('tests'))
if cmocka_dep.found()
  subdir('tests')
endif
