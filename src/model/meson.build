# The folders add to these.
model_sources = files(
  'graph.c',
  'graph_check.c',
  'graph_edit.c',
  'load_memory.c',
  'model.c',
  'ops/table.c',
  'signature.c',
  'stored_list.c',
)
model_deps = [core_dep]

subdir('exec')
subdir('onnx')
subdir('passes')
foreach group : ['control', 'ml', 'nn', 'quantized', 'tensor']
  subdir('ops' / group)
endforeach

model_lib = static_library('model', model_sources, dependencies: model_deps, override_options: strict)
model_dep = declare_dependency(link_with: model_lib, dependencies: model_deps)
