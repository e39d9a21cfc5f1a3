core_sources += files('forest.c', 'forest_build.c', 'forest_sweep.c', 'lookup.c', 'ngrams.c', 'scores.c', 'svm.c')
isa_sources += files('forest_kernel.c', 'svm_kernel.c')
