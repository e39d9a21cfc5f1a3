uv_dep = dependency('libuv')

# Debian 12 ships llhttp only as the sources in node-llhttp.
llhttp_dep = dependency('libllhttp', required: false)
if not llhttp_dep.found()
  llhttp_args = ['-isystem', '/usr/share/include/llhttp', '-DLLHTTP_STRICT_MODE=1']
  llhttp_dep = declare_dependency(
    compile_args: llhttp_args,
    link_with: static_library(
      'llhttp',
      ['/usr/share/llhttp/api.c', '/usr/share/llhttp/http.c', '/usr/share/llhttp/llhttp.c'],
      c_args: llhttp_args + ['-w'],
    ),
  )
endif

protoc = find_program('protoc-c')
model_config_schema = custom_target(
  'model_config_schema',
  input: 'models/model_config.proto',
  output: ['model_config.pb-c.c', 'model_config.pb-c.h'],
  command: [protoc, '--proto_path', meson.current_source_dir() / 'models', '--c_out=@OUTDIR@', 'model_config.proto'],
)
schema_dep = declare_dependency(
  sources: model_config_schema[1],
  include_directories: include_directories('.', is_system: true),
  dependencies: dependency('libprotobuf-c'),
)

server_sources = files('server.c')
server_deps = [batching_dep, model_dep, uv_dep, json_dep, schema_dep]
server_private_deps = []
subdir('codec')
subdir('config')
subdir('control')
subdir('grpc')
subdir('http')
subdir('metrics')
subdir('models')
subdir('net')
subdir('service')
subdir('text')

version_args = ['-DBD_VERSION="@0@"'.format(meson.project_version())]
server_lib = static_library(
  'server',
  server_sources,
  model_config_schema[0],
  c_args: version_args,
  dependencies: server_deps + server_private_deps,
  override_options: strict,
)
server_dep = declare_dependency(link_with: server_lib, dependencies: server_deps)
