#include "core/nn/kernels/shared.h"
#include "core/ops/kernels/softmax.h"

enum {
    CHAINS = 4 /* independent sums, so that no addition waits for the one before */
};

/* The mean of x - centre, or of its square. */
VEC_INLINE float mean_of(const float *x, int64_t length, float centre, bool squared)
{
    vec sums[CHAINS] = {0};
    int64_t i = 0;
    while (length - i >= (int64_t)CHAINS * VEC_LANES) {
        UNROLLED
        for (int chain = 0; chain < CHAINS; chain++, i += VEC_LANES) {
            vec d = vec_load(x + i) - centre;
            sums[chain] = squared ? vec_fma(d, d, sums[chain]) : sums[chain] + d;
        }
    }
    for (; i < length; i += VEC_LANES) {
        vec d = vec_load_first_or(x + i, (size_t)BD_MIN(length - i, VEC_LANES), centre) - centre;
        sums[0] = squared ? vec_fma(d, d, sums[0]) : sums[0] + d;
    }
    return vec_reduce_sum((sums[0] + sums[1]) + (sums[2] + sums[3])) / (float)length;
}

void KERNEL(nd_nn_normalize)(const nd_norm_row *row)
{
    const nd_norm_row r = *row; /* a copy that the stores cannot alias */
    for (int64_t i = 0; r.residual && i < r.length; i += VEC_LANES) {
        int64_t left = r.length - i;
        vec_store_up_to(r.sum + i, left,
                        vec_load_up_to(r.x + i, left) + vec_load_up_to(r.residual + i, left));
    }
    const float *x = r.residual ? r.sum : r.x;
    float mean = r.rms ? 0 : mean_of(x, r.length, 0, false);
    float factor = 1 / sqrtf(mean_of(x, r.length, mean, true) + r.epsilon);
    for (int64_t i = 0; i < r.length; i += VEC_LANES) {
        int64_t left = r.length - i;
        vec scale = r.scale ? vec_load_up_to(r.scale + i, left) : vec_set(1);
        vec bias = r.bias ? vec_load_up_to(r.bias + i, left) : vec_set(0);
        vec_store_up_to(r.out + i, left, vec_fma((vec_load_up_to(x + i, left) - mean) * factor, scale, bias));
    }
}

void KERNEL(nd_nn_softmax)(float *rows, int64_t stride, int64_t count, int64_t length)
{
    for (int64_t i = 0; i < count; i++)
        softmax_row(rows + i * stride, rows + i * stride, length);
}
