# Every build compiles the targets. Only ./dev fuzz links them, since libFuzzer comes with clang.
fuzz_dep = declare_dependency(
  sources: [grpc_schema[1]],
  include_directories: include_directories('../../src/server/grpc', is_system: true),
  dependencies: [server_dep, dependency('libnghttp2'), dependency('libutf8proc')],
)
fuzz_lib = static_library('fuzz', files('conversation.c', 'fuzz.c', 'model.c', 'protobuf.c'), dependencies: fuzz_dep)

foreach name : ['fetch', 'grpc', 'http', 'image', 'ini', 'onnx', 'pbtxt', 'request', 'safetensors', 'tokenizer']
  executable(
    'fuzz_' + name,
    link_whole: static_library('fuzz_' + name, 'fuzz_' + name + '.c', dependencies: fuzz_dep),
    link_with: fuzz_lib,
    link_args: '-fsanitize=fuzzer',
    dependencies: fuzz_dep,
    build_by_default: false,
  )
endforeach
