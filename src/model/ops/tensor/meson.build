model_sources += files('../common.c', 'families.c')
