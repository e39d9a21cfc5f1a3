config_lib = static_library(
  'config',
  files('address.c', 'changes.c', 'config.c', 'config_file.c', 'keys.c', 'values.c'),
  dependencies: [batching_dep, dependency('inih')],
  c_args: small,
  override_options: strict,
)
config_dep = declare_dependency(link_with: config_lib, dependencies: batching_dep)
