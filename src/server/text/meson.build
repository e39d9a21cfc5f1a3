server_sources += files('member.c', 'model.c', 'reply.c', 'request.c', 'routes.c', 'settings.c')
server_deps += text_dep
server_private_deps += dependency('libcrypto')
