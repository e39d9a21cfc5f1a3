server_sources += files(
  'description.c',
  'fields.c',
  'member.c',
  'model.c',
  'modules.c',
  'prompts.c',
  'reply.c',
  'request.c',
  'routes.c',
  'settings.c',
  'settings_file.c',
  'tokenizer_config.c',
)
server_deps += text_dep
server_private_deps += dependency('libcrypto')
