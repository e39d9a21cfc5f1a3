model_sources += files('families.c', 'imported.c')
