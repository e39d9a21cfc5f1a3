model_sources += files(
  'attributes.c',
  'catalog.c',
  'decode.c',
  'file.c',
  'nodes.c',
  'onnx.c',
  'scope.c',
  'subgraphs.c',
  'tensor.c',
  'types.c',
)

model_sources += custom_target(
  'onnx_schema',
  input: '/usr/include/onnx/onnx.proto',
  output: ['onnx.pb-c.c', 'onnx.pb-c.h'],
  command: [find_program('protoc-c'), '--proto_path=/usr/include/onnx', '--c_out=@OUTDIR@', '@INPUT@'],
)
model_deps += [
  dependency('libprotobuf-c'),
  declare_dependency(include_directories: include_directories('.', is_system: true)),
]
