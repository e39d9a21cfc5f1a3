# The engine's tests once more, on the emulated GPU.
on_emulation = {'BATCHD_CUDA_MODULE': emulated_module.full_path(), 'BATCHD_TEST_DEVICE': '0'}

device_programs = {'streams': executable('test_streams', 'test_streams.c', dependencies: array_test_deps)}
foreach name : ['arrays', 'elementwise', 'profiler', 'reduce', 'soak', 'view_matrix']
  device_programs += {name: array_programs[name]}
endforeach
foreach name, program : device_programs
  test(
    name + '_on_emulation',
    program,
    args: name == 'soak' ? ['50'] : [],
    env: on_emulation,
    depends: emulated_module,
    suite: ['gpu'] + (name == 'streams' ? ['threaded'] : []),
    timeout: 900,
  )
endforeach
