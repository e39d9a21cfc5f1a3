small_sources += files(
  'attributes.c',
  'catalog.c',
  'data_files.c',
  'decode.c',
  'file.c',
  'inputs.c',
  'lists.c',
  'nodes.c',
  'onnx.c',
  'outline.c',
  'scope.c',
  'subgraphs.c',
  'tensor.c',
  'wire.c',
)

small_sources += custom_target(
  'onnx_schema',
  input: 'onnx.proto',
  output: ['onnx.pb-c.c', 'onnx.pb-c.h'],
  command: [find_program('protoc-c'), '--proto_path=@CURRENT_SOURCE_DIR@', '--c_out=@OUTDIR@', '@INPUT@'],
)
model_deps += [
  dependency('libprotobuf-c'),
  declare_dependency(include_directories: include_directories('.', is_system: true)),
]
