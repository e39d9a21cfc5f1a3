/* src/core/ml/svm.h: support vector machines, in libsvm's layout. Arrays are dense ND_F32, and the caller
 * has checked their sizes. A row's result does not depend on the other rows. */
#pragma once

#include "core/array/array.h"
#include "core/simd/isa.h"

typedef struct nd_svm {
    enum nd_svm_kernel {
        ND_SVM_LINEAR,  /* x.v */
        ND_SVM_POLY,    /* (gamma x.v + offset) ^ degree */
        ND_SVM_RBF,     /* exp(-gamma |x - v|^2) */
        ND_SVM_SIGMOID, /* tanh(gamma x.v + offset) */
    } kernel;
    float gamma, offset, degree;
    int64_t feature_count, vector_count;
    const float *vectors; /* [features, vectors]: one in each column */

    /* A classifier votes on each pair of classes. A regression has no classes and one decision. */
    int64_t class_count;
    const int64_t *class_sizes;     /* the vectors are grouped by class */
    const float *coefficients;      /* [classes - 1, vectors], or one row */
    const float *intercepts;        /* for each decision */
    const float *platt_a, *platt_b; /* for each decision; NULL without probabilities */
} nd_svm;

static inline int64_t nd_svm_decision_count(const nd_svm *svm)
{
    return svm->class_count ? svm->class_count * (svm->class_count - 1) / 2 : 1;
}

/* For each row of x [rows, features], `out` gets the classes' probabilities if the machine has them, or
 * else its decisions. A classifier also gives the class with the most votes. */
BD_MUST_USE bd_status nd_svm_predict(const nd_svm *svm, const nd_array *x, const nd_array *out,
                                     int64_t *winners, nd_context *ctx);

typedef struct nd_svm_kernel_table {
    /* The kernel's value for one row and each vector. */
    void (*compare)(const nd_svm *svm, const float *row, float *out);
} nd_svm_kernel_table;
ND_ISA_TABLE(nd_svm_kernel_table, nd_svm_kernels)
