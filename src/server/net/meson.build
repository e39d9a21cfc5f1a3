server_sources += files(
  'access.c',
  'access_log.c',
  'api_keys.c',
  'connection.c',
  'gate.c',
  'intake.c',
  'listener.c',
  'nest.c',
  'tls.c',
  'tls_allocator.c',
  'tls_context.c',
)
server_private_deps += dependency('openssl', version: '>=3.0')
