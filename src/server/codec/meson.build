server_sources += files(
  'bytes.c',
  'classify.c',
  'compression.c',
  'document.c',
  'infer.c',
  'json_writer.c',
  'profile.c',
  'rest_reader.c',
  'rest_writer.c',
  'sample.c',
  'tensor_binary.c',
  'tensor_text.c',
  'tree.c',
  'tree_reader.c',
  'wire.c',
)
server_private_deps += dependency('zlib')
