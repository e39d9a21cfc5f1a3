core_sources += files('forest.c', 'forest_build.c', 'lookup.c', 'scores.c', 'svm.c')
isa_sources += files('svm_kernel.c')
