foreach name : ['codec', 'config', 'memory']
  test(
    name,
    executable('test_' + name, 'test_' + name + '.c', dependencies: [server_dep, support_dep]),
    suite: 'server',
  )
endforeach
