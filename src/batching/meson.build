batching_lib = static_library(
  'batching',
  files(
    'batch.c', 'blocked.c', 'budget.c', 'group.c', 'line.c', 'load.c', 'queue.c', 'scheduler.c', 'stats.c', 'turn.c',
  ),
  dependencies: core_dep,
  override_options: strict,
)
batching_dep = declare_dependency(link_with: batching_lib, dependencies: core_dep)
