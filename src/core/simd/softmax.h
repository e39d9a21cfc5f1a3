/* src/core/simd/softmax.h: the softmax of one dense row of floats. */
#pragma once

#include "core/simd/functions.h"

/* y may equal x. A row that holds NaN or +infinity, or only -infinity, comes out all NaN. */
VEC_INLINE void vec_softmax_row(int64_t n, const float *x, float *y)
{
    int64_t whole = n / VEC_LANES * VEC_LANES;
    size_t left = (size_t)(n - whole);
    vec tail = vec_load_first_or(x + whole, left, -INFINITY);
    vec greatest = tail; /* a NaN that this misses still reaches the sum */
    for (int64_t i = 0; i < whole; i += VEC_LANES)
        greatest = vec_max(greatest, vec_load(x + i));
    float shift = vec_reduce_max(greatest);

    tail = left ? vec_exp(tail - shift) : vec_set(0);
    vec sums = tail;
    for (int64_t i = 0; i < whole; i += VEC_LANES) {
        vec e = vec_exp(vec_load(x + i) - shift);
        vec_store(y + i, e);
        sums += e;
    }
    float factor = 1 / vec_reduce_sum(sums);
    for (int64_t i = 0; i < whole; i += VEC_LANES)
        vec_store(y + i, vec_load(y + i) * factor);
    vec_store_first(y + whole, left, tail * factor);
}
