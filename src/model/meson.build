# The folders add to these.
model_sources = files('model.c', 'ops/common.c', 'ops/table.c')
load_sources = files('import/import.c')
model_deps = [core_dep, image_dep, json_dep, regex_dep]

subdir('graph')
subdir('exec')
foreach format : ['common', 'hub', 'onnx']
  subdir('import' / format)
endforeach
subdir('passes')
foreach group : ['control', 'ml', 'nn', 'quantized', 'tensor', 'vision']
  subdir('ops' / group)
endforeach

load_lib = static_library('load', load_sources, c_args: small, dependencies: model_deps, override_options: strict)
model_lib = static_library(
  'model',
  model_sources,
  link_whole: load_lib,
  dependencies: model_deps,
  override_options: strict,
)
model_dep = declare_dependency(link_with: model_lib, dependencies: model_deps)
