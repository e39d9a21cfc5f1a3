#include <math.h>

#include "core/ml/svm.h"
#include "core/simd/functions.h"

static void compare(const nd_svm *svm, const float *row, float *out)
{
    for (int64_t first = 0; first < svm->vector_count; first += VEC_LANES) {
        int64_t left = svm->vector_count - first;
        vec sum = vec_set(0);
        for (int64_t feature = 0; feature < svm->feature_count; feature++) {
            vec x = vec_set(row[feature]);
            vec v = vec_load_up_to(svm->vectors + feature * svm->vector_count + first, left);
            /* The distance is not taken from a product, which would cancel for features far from 0. */
            sum = svm->kernel == ND_SVM_RBF ? vec_fma(x - v, x - v, sum) : vec_fma(x, v, sum);
        }
        if (svm->kernel == ND_SVM_RBF)
            sum = vec_exp(-svm->gamma * sum);
        else if (svm->kernel != ND_SVM_LINEAR)
            sum = svm->gamma * sum + svm->offset;
        vec_store_up_to(out + first, left, svm->kernel == ND_SVM_SIGMOID ? vec_tanh(sum) : sum);
    }
    for (int64_t i = 0; svm->kernel == ND_SVM_POLY && i < svm->vector_count; i++)
        out[i] = powf(out[i], svm->degree);
}

const nd_svm_kernel_table KERNEL(nd_svm_kernels) = {compare};
