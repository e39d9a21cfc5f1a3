server_sources += files('address.c', 'changes.c', 'config.c', 'config_file.c', 'keys.c', 'values.c')
server_private_deps += dependency('inih')
