text_deps = [core_dep, json_dep]
text_lib = static_library(
  'text',
  files('added_tokens.c', 'layers.c', 'pooling.c', 'sequence.c', 'tokenizer.c', 'tokenizer_file.c', 'unicode.c', 'vocab.c'),
  files('models/wordpiece.c', 'normalizers/bert.c', 'post_processors/template.c', 'pre_tokenizers/bert.c'),
  dependencies: text_deps,
  override_options: strict,
)
text_dep = declare_dependency(link_with: text_lib, dependencies: text_deps)
