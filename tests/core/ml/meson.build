foreach name : ['forest', 'svm']
  program = executable(
    'test_' + name,
    'test_' + name + '.c',
    dependencies: [core_dep, support_dep],
  )
  test(name, program, suite: ['ml', 'threaded'], timeout: 300)
  if is_variable('emulated_avx512')
    emulated = executable(
      'test_' + name + '_emulated',
      objects: program.extract_all_objects(recursive: false),
      link_whole: emulated_avx512,
      dependencies: [core_dep, support_dep],
    )
    test(name + ' on emulated AVX-512', emulated, args: 'avx512', suite: 'ml', timeout: 300)
  endif
endforeach
