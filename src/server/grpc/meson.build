grpc_schema = custom_target(
  'grpc_schema',
  input: 'inference.proto',
  output: ['inference.pb-c.c', 'inference.pb-c.h'],
  depend_files: '../../serving/catalog/model_config.proto',
  command: [
    protoc,
    ['--proto_path', meson.current_source_dir()],
    ['--proto_path', meson.current_source_dir() / '../../serving/catalog'],
    '--c_out=@OUTDIR@',
    'inference.proto',
  ],
)

server_sources += files('exchange.c', 'headers.c', 'message.c', 'methods.c', 'session.c', 'stream.c', 'tensors.c')
server_private_deps += declare_dependency(
  sources: grpc_schema,
  include_directories: include_directories('.', is_system: true),
  dependencies: dependency('libnghttp2', version: '>=1.50'),
)
