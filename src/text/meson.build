text_deps = [core_dep, json_dep]
text_lib = static_library(
  'text',
  files('added_tokens.c', 'framing.c', 'lexicon.c', 'pooling.c', 'properties.c', 'tokenizer.c', 'tokenizer_file.c', 'unicode.c'),
  dependencies: text_deps,
  override_options: strict,
)
text_dep = declare_dependency(link_with: text_lib, dependencies: text_deps)
