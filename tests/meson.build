support_dep = declare_dependency(include_directories: include_directories('.'), dependencies: cmocka_dep)

subdir('base')
subdir('core')
if not get_option('engine_only')
  subdir('batching')
  subdir('model')
  subdir('server')
  subdir('text')
  subdir('gpu')
  subdir('core/device')
  subdir('fuzz')
endif
