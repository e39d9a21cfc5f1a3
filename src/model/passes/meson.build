model_sources += files('passes.c')
