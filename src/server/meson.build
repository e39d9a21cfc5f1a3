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

server_sources = files('loop/group.c', 'loop/loop.c', 'loop/sweeper.c', 'reload.c', 'server.c', 'supervisor.c')
server_private_deps = [dependency('libsystemd')]
subdir('codec')
subdir('control')
subdir('grpc')
subdir('http')
subdir('metrics')
subdir('net')
subdir('trace')

server_lib = static_library(
  'server',
  server_sources,
  c_args: version_args,
  dependencies: [serving_dep, server_private_deps],
  override_options: strict,
)
server_dep = declare_dependency(link_with: server_lib, dependencies: serving_dep)
