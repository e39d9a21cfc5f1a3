/* src/core/ops/kernels/softmax.h: softmax over one row, for any kernel in isa_sources. out may be x. */
#pragma once

#include "core/simd/functions.h"

/* A NaN may be missed here, but it reaches the sum. */
VEC_INLINE float softmax_maximum(const float *x, int64_t length)
{
    vec even = vec_set(-INFINITY), odd = even;
    int64_t i = 0;
    for (; length - i >= 2 * (int64_t)VEC_LANES; i += 2 * (int64_t)VEC_LANES) {
        even = vec_max(even, vec_load(x + i));
        odd = vec_max(odd, vec_load(x + i + VEC_LANES));
    }
    for (; i < length; i += VEC_LANES)
        even = vec_max(even, length - i >= VEC_LANES
                                 ? vec_load(x + i)
                                 : vec_load_first_or(x + i, (size_t)(length - i), -INFINITY));
    return vec_reduce_max(vec_max(even, odd));
}

/* The sum of exp(x - maximum), whose terms go to `terms`. Only a short stretch is
 * summed in float. */
VEC_INLINE float softmax_sum(const float *x, int64_t length, float maximum, float *terms)
{
    const int64_t stretch = 512;
    double total = 0;
    for (int64_t i = 0; i < length;) {
        vec sum = vec_set(0);
        for (int64_t end = length - i < stretch ? length : i + stretch; i < end; i += VEC_LANES) {
            vec term = vec_exp(vec_load_up_to(x + i, end - i) - maximum);
            if (end - i < VEC_LANES)
                term = vec_zero_where(~vec_first_lanes((size_t)(end - i)), term);
            vec_store_up_to(terms + i, end - i, term);
            sum += term;
        }
        total += vec_reduce_sum(sum);
    }
    return (float)total;
}

VEC_INLINE void softmax_row(const float *x, float *out, int64_t length)
{
    float scale = 1 / softmax_sum(x, length, softmax_maximum(x, length), out);
    for (int64_t i = 0; i < length; i += VEC_LANES)
        vec_store_up_to(out + i, length - i, vec_load_up_to(out + i, length - i) * scale);
}
