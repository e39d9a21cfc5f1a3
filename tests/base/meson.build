foreach name : ['base', 'floats', 'resources']
  test(name, executable('test_' + name, 'test_' + name + '.c', dependencies: [base_dep, support_dep]), suite: 'base')
endforeach
