subdir('nn')
subdir('ml')
