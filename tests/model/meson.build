test(
  'executor',
  executable('test_executor', 'test_executor.c', dependencies: [model_dep, support_dep]),
  suite: ['model', 'threaded'],
)
