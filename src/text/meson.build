text_deps = [core_dep, json_dep, regex_dep, dependency('libcrypto')]
text_lib = static_library(
  'text',
  files('added_tokens.c', 'decoder.c', 'layers.c', 'pattern.c', 'pooling.c', 'regex.c', 'sequence.c', 'stream.c'),
  files('tokenizer.c', 'tokenizer_file.c', 'unicode.c', 'vocab.c', 'vocab_file.c'),
  files('normalizers/characters.c', 'normalizers/editing.c', 'normalizers/precompiled.c', 'normalizers/unicode_forms.c'),
  files('pre_tokenizers/byte_level.c', 'pre_tokenizers/metaspace.c', 'pre_tokenizers/split.c'),
  files('models/bpe.c', 'models/merges.c', 'models/unigram.c', 'models/wordpiece.c', 'post_processors/template.c'),
  dependencies: text_deps,
  override_options: strict,
)
text_dep = declare_dependency(link_with: text_lib, dependencies: text_deps)
