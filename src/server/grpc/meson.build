grpc_schemas = custom_target(
  'grpc_schemas',
  input: ['inference.proto', 'health.proto'],
  output: ['inference.pb-c.c', 'inference.pb-c.h', 'health.pb-c.c', 'health.pb-c.h'],
  depend_files: '../../serving/catalog/model_config.proto',
  command: [
    protoc,
    ['--proto_path', meson.current_source_dir()],
    ['--proto_path', meson.current_source_dir() / '../../serving/catalog'],
    '--c_out=@OUTDIR@',
    'inference.proto',
    'health.proto',
  ],
)

server_private_deps += declare_dependency(
  sources: [
    files('exchange.c', 'headers.c', 'message.c', 'methods.c', 'session.c', 'stream.c'),
    files('tensors.c'),
    grpc_schemas,
  ],
  include_directories: include_directories('.', is_system: true),
  dependencies: dependency('libnghttp2', version: '>=1.50'),
)
