foreach name : ['codec', 'config']
  test(
    name,
    executable('test_' + name, 'test_' + name + '.c', dependencies: [server_dep, support_dep]),
    suite: 'server',
  )
endforeach

test(
  'call',
  executable(
    'test_call',
    'test_call.c',
    c_args: '-DDIGITS_PATH="@0@"'.format(meson.project_source_root() / 'examples/digits/digits.onnx'),
    dependencies: [server_dep, support_dep],
  ),
  suite: ['server', 'threaded'],
)
