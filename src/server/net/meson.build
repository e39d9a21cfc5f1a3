server_sources += files(
  'access.c',
  'access_log.c',
  'api_keys.c',
  'capacity.c',
  'connection.c',
  'gate.c',
  'handshakes.c',
  'header_value.c',
  'intake.c',
  'listener.c',
  'socket.c',
  'tls.c',
  'tls_context.c',
)
server_private_deps += dependency('openssl', version: '>=3.0')
