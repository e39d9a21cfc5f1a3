test('text', executable('test_text', 'test_text.c', dependencies: [text_dep, support_dep]), suite: 'text')
