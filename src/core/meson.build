# The folders add to these. isa_sources are compiled once for each entry of isas (name: flags).
core_sources = []
isa_sources = []
isas = {}
core_deps = [base_dep, cc.find_library('dl'), dependency('libxxhash'), dependency('openblas', include_type: 'system')]

foreach folder : ['simd', 'memory', 'threads', 'array', 'device', 'profiler', 'ops', 'nn', 'ml']
  subdir(folder)
endforeach

isa_libs = []
foreach isa, flags : isas
  isa_libs += static_library(
    'core_' + isa,
    isa_sources,
    c_args: flags,
    dependencies: core_deps,
    override_options: strict,
  )
endforeach

core_lib = static_library(
  'core',
  core_sources,
  link_whole: isa_libs,
  dependencies: core_deps,
  override_options: strict,
)
core_dep = declare_dependency(link_with: core_lib, dependencies: core_deps)
