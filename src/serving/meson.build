protoc = find_program('protoc-c')
model_config_schema = custom_target(
  'model_config_schema',
  input: 'catalog/model_config.proto',
  output: ['model_config.pb-c.c', 'model_config.pb-c.h'],
  command: [protoc, '--proto_path', meson.current_source_dir() / 'catalog', '--c_out=@OUTDIR@', 'model_config.proto'],
)
schema_dep = declare_dependency(
  sources: model_config_schema[1],
  include_directories: include_directories('.', is_system: true),
  dependencies: dependency('libprotobuf-c'),
)

serving_sources = files(
  'call/call.c',
  'catalog/catalog.c',
  'catalog/data_watch.c',
  'catalog/directory_scan.c',
  'catalog/files.c',
  'catalog/manifest.c',
  'format/bytes.c',
  'format/json_writer.c',
  'format/tree.c',
  'format/tree_reader.c',
  'infer/top_classes.c',
  'infer/infer.c',
  'infer/sample.c',
  'infer/tensor_binary.c',
  'loader/jobs.c',
  'loader/kinds.c',
  'loader/loader.c',
  'loader/memory.c',
  'loader/record.c',
  'loader/selection.c',
  'served_model/contract.c',
  'served_model/placement.c',
  'served_model/queueing.c',
  'served_model/served_model.c',
  'served_model/warmup.c',
  'repository/repository.c',
  'servable/servable.c',
  'service.c',
  'tasks/text_call.c',
  'tasks/text_description.c',
  'tasks/text_member.c',
  'tasks/text_model.c',
  'tasks/text_request.c',
  'text_settings/modules.c',
  'text_settings/prompts.c',
  'text_settings/settings.c',
  'text_settings/settings_file.c',
  'text_settings/tokenizer_config.c',
)
serving_deps = [config_dep, model_dep, text_dep, json_dep, schema_dep, dependency('libuv')]
serving_lib = static_library(
  'serving',
  serving_sources,
  model_config_schema[0],
  dependencies: [serving_deps, dependency('libxxhash')],
  override_options: strict,
)
serving_dep = declare_dependency(link_with: serving_lib, dependencies: serving_deps)
