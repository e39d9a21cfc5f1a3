server_sources += files(
  'catalog.c',
  'contract.c',
  'data_watch.c',
  'files.c',
  'placement.c', 'queueing.c', 'trial.c',
  'repository.c',
  'survey.c',
  'update.c',
  'version.c',
  'warmup.c',
)
server_private_deps += dependency('libxxhash')
