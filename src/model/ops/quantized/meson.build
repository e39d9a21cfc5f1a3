model_sources += files(
  'families.c',
)
