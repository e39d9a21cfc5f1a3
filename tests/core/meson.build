array_fixture = static_library('array_fixture', 'fixture.c', 'reference.c', dependencies: [core_dep, support_dep])
array_test_deps = [core_dep, support_dep, declare_dependency(link_with: array_fixture)]

array_tests = {
  'allocator': ['threaded'],
  'arrays': [],
  'dispatch': [],
  'elementwise': ['threaded'],
  'formula': ['threaded'],
  'functions': [],
  'profiler': ['threaded'],
  'reduce': ['threaded'],
  'soak': [],
  'view_matrix': [],
}
array_programs = {}
foreach name, suites : array_tests
  stem = name == 'soak' ? name : 'test_' + name
  program = executable(stem, stem + '.c', dependencies: array_test_deps)
  array_programs += {name: program}
  test(name, program, suite: ['core'] + suites, timeout: 300)
endforeach

# The engine as the benchmark calls it from Python.
shared_library('bench_arrays', link_whole: core_lib, dependencies: core_deps, build_by_default: false)

subdir('nn')
subdir('ml')
