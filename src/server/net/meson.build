server_sources += files(
  'accept.c',
  'access.c',
  'access_log.c',
  'admission.c',
  'api_keys.c',
  'connection.c',
  'handshakes.c',
  'listener.c',
  'reading.c',
  'socket.c',
  'tls.c',
  'tls_context.c',
)
server_private_deps += dependency('openssl', version: '>=3.0')
