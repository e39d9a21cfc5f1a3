subdir('bench')

cli_lib = static_library(
  'cli',
  files('cli.c', 'inspect.c', 'main.c', 'precisions.c', 'profile.c', 'pull.c', 'run.c', 'serve.c', 'startup.c', 'top/scrape.c', 'top/top.c') + bench_sources,
  c_args: version_args,
  dependencies: [server_dep, llhttp_dep],
  override_options: strict,
)
cli_dep = declare_dependency(link_whole: cli_lib, dependencies: server_dep)
