server_sources += files('exchange.c', 'parser.c', 'path.c', 'routes.c', 'session.c', 'text_routes.c')
server_private_deps += llhttp_dep
