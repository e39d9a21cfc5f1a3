batching_lib = static_library(
  'batching',
  files(
    'agenda.c', 'batch.c', 'batch_cost.c', 'blocked.c', 'budget.c', 'dispatch.c', 'fanout.c', 'flows.c', 'heap.c',
    'queue.c', 'scheduler.c', 'seal.c', 'stats.c', 'wait_list.c', 'yielding.c',
  ),
  dependencies: core_dep,
  override_options: strict,
)
batching_dep = declare_dependency(link_with: batching_lib, dependencies: core_dep)
