model_sources += files('arena.c', 'batch.c', 'cache.c', 'calls.c', 'evaluate.c', 'plan.c', 'run.c', 'shapes.c')
model_deps += dependency('libxxhash')
