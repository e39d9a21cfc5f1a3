test(
  'batch',
  executable('test_batch', 'test_batch.c', dependencies: [batching_dep, support_dep]),
  suite: 'batching',
)

foreach name : ['fanout', 'memory', 'queue', 'scheduler', 'turns', 'yielding']
  test(
    name,
    executable('test_' + name, 'test_' + name + '.c', 'rig.c', dependencies: [batching_dep, support_dep]),
    suite: ['batching', 'threaded'],
  )
endforeach

test(
  'latency',
  executable('test_latency', 'test_latency.c', '../../src/cli/bench/latency.c', dependencies: [base_dep, support_dep]),
  suite: 'batching',
)
