base_deps = [cc.find_library('m'), dependency('threads'), dependency('libutf8proc')]
base_lib = static_library(
  'base',
  files('float_text.cpp', 'line_writer.c', 'log.c', 'program.c', 'resources.c', 'status.c', 'text.c'),
  files('json/floats.c', 'json/floats_avx2.c', 'json/number.c'), # here, so that their tests run for Arm too
  include_directories: src_include,
  dependencies: base_deps,
  override_options: strict,
)
base_dep = declare_dependency(link_with: base_lib, include_directories: src_include, dependencies: base_deps)

# The engine needs no JSON and no regular expressions.
if not get_option('engine_only')
  json_deps = [base_dep, dependency('libcjson', include_type: 'system')]
  json_lib = static_library(
    'json',
    files('json/reader.c', 'json/tree.c'),
    dependencies: json_deps,
    override_options: strict,
  )
  json_dep = declare_dependency(link_with: json_lib, dependencies: json_deps)

  regex_deps = [base_dep, dependency('libpcre2-8')]
  regex_lib = static_library('regex', 'regex.c', dependencies: regex_deps, override_options: strict)
  regex_dep = declare_dependency(link_with: regex_lib, dependencies: regex_deps)
endif
