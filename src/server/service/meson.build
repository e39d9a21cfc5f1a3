server_sources += files('call.c', 'check.c', 'glance.c', 'loader.c', 'loader_jobs.c', 'memory.c', 'reload.c', 'selection.c', 'service.c', 'supervisor.c', 'sweeper.c')
server_private_deps += dependency('libsystemd')
