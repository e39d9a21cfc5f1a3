array_fixture = static_library('array_fixture', 'fixture.c', 'reference.c', dependencies: [core_dep, support_dep])
array_test_deps = [core_dep, support_dep, declare_dependency(link_with: array_fixture)]

array_tests = {
  'allocator': ['threaded'],
  'arrays': [],
  'dispatch': [],
  'elementwise': ['threaded'],
  'profiler': ['threaded'],
  'reduce': ['threaded'],
  'view_matrix': [],
}
foreach name, suites : array_tests
  program = executable('test_' + name, 'test_' + name + '.c', dependencies: array_test_deps)
  test(name, program, suite: ['core'] + suites, timeout: 300)
endforeach
test('soak', executable('soak', 'soak.c', dependencies: array_test_deps), suite: 'core', timeout: 300)

# The engine as the benchmark calls it from Python.
shared_library('bench_arrays', link_whole: core_lib, dependencies: core_deps, build_by_default: false)

subdir('nn')
subdir('ml')
