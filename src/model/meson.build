# The folders add to these. small_sources run at load, or leave their loops to the engine.
model_sources = files('model.c', 'ops/common.c', 'ops/table.c')
small_sources = files('import/import.c')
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

small_lib = static_library('model_small', small_sources, c_args: small, dependencies: model_deps, override_options: strict)
model_lib = static_library(
  'model',
  model_sources,
  link_whole: small_lib,
  dependencies: model_deps,
  override_options: strict,
)
model_dep = declare_dependency(link_with: model_lib, dependencies: model_deps)
