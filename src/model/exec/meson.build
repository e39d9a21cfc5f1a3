model_sources += files('arena.c', 'batch.c', 'branch.c', 'cache.c', 'calls.c', 'offload.c', 'operands.c', 'placement.c', 'plan.c', 'run.c', 'shapes.c', 'strided.c')
model_deps += dependency('libxxhash')
