core_sources += files('forest.c', 'forest_build.c', 'forest_sweep.c', 'lookup.c', 'ngrams.c', 'scores.c', 'svm.c')
core_sources += files('distances.c', 'murmur.c')
isa_sources += files('distances_kernel.c', 'forest_kernel.c', 'svm_kernel.c')
