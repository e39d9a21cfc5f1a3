support_dep = declare_dependency(include_directories: include_directories('.'), dependencies: cmocka_dep)

subdir('base')
subdir('core')
if not get_option('engine_only')
  subdir('batching')
  subdir('model')
  subdir('server')
  if fs.is_file('text/meson.build')
    subdir('text')
  endif
  if fs.is_file('gpu/meson.build')
    subdir('gpu')
    if fs.is_file('core/device/meson.build')
      subdir('core/device')
    endif
  endif
  if fs.is_file('fuzz/meson.build')
    subdir('fuzz')
  endif
endif
