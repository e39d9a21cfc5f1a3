operator_docs = executable('operator_docs', 'main.c', dependencies: model_dep, override_options: strict)

test(
  'operators_page_is_current',
  find_program('sh'),
  args: ['-c', '"$0" | diff -u "$1" -', operator_docs, files('../../docs/operators.md')],
  suite: 'docs',
)
