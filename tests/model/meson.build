foreach name, suites : {'executor': ['threaded'], 'scratch': []}
  program = executable('test_' + name, 'test_' + name + '.c', dependencies: [model_dep, support_dep])
  test(name, program, suite: ['model'] + suites)
endforeach
