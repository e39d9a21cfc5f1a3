uv_dep = dependency('libuv')
cjson_dep = dependency('libcjson', include_type: 'system')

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

server_deps = [batching_dep, model_dep, uv_dep, cjson_dep]
version_args = ['-DBD_VERSION="@0@"'.format(meson.project_version())]
server_lib = static_library(
  'server',
  files(
    'codec/bytes.c',
    'codec/document.c',
    'codec/infer.c',
    'codec/json_floats.c',
    'codec/json_number.c',
    'codec/json_reader.c',
    'codec/json_writer.c',
    'codec/profile.c',
    'codec/rest_reader.c',
    'codec/rest_writer.c',
    'codec/sample.c',
    'codec/tensor_binary.c',
    'codec/tensor_text.c',
    'config/address.c',
    'config/config.c',
    'config/config_file.c',
    'config/keys.c',
    'config/values.c',
    'http/exchange.c',
    'http/metadata.c',
    'http/parser.c',
    'http/profiling.c',
    'http/routes.c',
    'http/session.c',
    'http/statistics.c',
    'metrics/metrics.c',
    'models/catalog.c',
    'models/repository.c',
    'models/version.c',
    'net/connection.c',
    'net/listener.c',
    'server.c',
    'service/call.c',
    'service/memory.c',
    'service/service.c',
  ),
  c_args: version_args,
  dependencies: server_deps + [llhttp_dep, dependency('inih')],
  override_options: strict,
)
server_dep = declare_dependency(link_with: server_lib, dependencies: server_deps)
