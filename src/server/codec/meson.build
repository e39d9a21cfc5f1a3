server_sources += files(
  'compression.c',
  'document.c',
  'profile.c',
  'rest_reader.c',
  'rest_writer.c',
  'tensor_json.c',
  'text_reader.c',
  'text_writer.c',
  'tree_writer.c',
  'wire.c',
)
server_private_deps += [dependency('libcrypto'), dependency('zlib')]
