base_deps = [cc.find_library('m'), dependency('threads')]
base_lib = static_library(
  'base',
  files('float_text.cpp', 'line_writer.c', 'log.c', 'program.c', 'resources.c', 'status.c', 'text.c'),
  include_directories: src_include,
  dependencies: base_deps,
  override_options: strict,
)
base_dep = declare_dependency(link_with: base_lib, include_directories: src_include, dependencies: base_deps)
