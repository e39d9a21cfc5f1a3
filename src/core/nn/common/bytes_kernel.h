/* src/core/nn/common/bytes_kernel.h: bytes, and the real values that they stand for. */
#pragma once

#include "core/nn/common/kernel.h"

/* The steps that a byte can stand for. */
typedef struct grid {
    vec scale, low, high;
} grid;

VEC_INLINE grid grid_of(float scale, int32_t unsigned_zero_point)
{
    vec low = vec_set((float)-unsigned_zero_point);
    return (grid){vec_set(scale), low, low + (float)UINT8_MAX};
}

/* The nearest step, plus VEC_ROUNDER. NaN gives the least. */
VEC_INLINE vec nearest_step(vec steps, grid g)
{
    return vec_min(g.high, vec_at_least(steps, g.low)) + VEC_ROUNDER;
}

VEC_INLINE vec nearest_real(vec steps, grid g)
{
    return (nearest_step(steps, g) - VEC_ROUNDER) * g.scale;
}

/* To integers of a type whose least value is `lowest`. */
VEC_INLINE ivec vec_quantize(vec x, nd_quantization q, int32_t lowest)
{
    vec step = nearest_step(x / q.scale, grid_of(q.scale, q.zero_point - lowest));
    return (ivec)step - ((ivec)vec_set(VEC_ROUNDER) - q.zero_point);
}

VEC_INLINE ivec load_bytes_up_to(const uint8_t *p, int64_t left)
{
    if (__builtin_expect(left >= VEC_LANES, 1))
        return ivec_load_bytes(p);
    uint8_t some[VEC_LANES] = {0};
    memcpy(some, p, (size_t)left);
    return ivec_load_bytes(some);
}

VEC_INLINE void store_bytes_up_to(uint8_t *p, int64_t left, ivec x)
{
    uint8_t some[VEC_LANES];
    ivec_store_bytes(left >= VEC_LANES ? p : some, x);
    if (left < VEC_LANES)
        memcpy(p, some, (size_t)left);
}
