/* src/core/nn/common/bytes_kernel.h: bytes, and the real values that they stand for. */
#pragma once

#include "core/nn/common/kernel.h"
#include "core/simd/bytes.h"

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

/* The bytes that results can become: those of a grid, between a clip's limits. */
typedef struct byte_range {
    vec high; /* in steps */
    bvec low;
    int32_t zero_point;
} byte_range;

VEC_INLINE byte_range byte_range_of(nd_quantization q, limits clip)
{
    grid g = grid_of(q.scale, q.zero_point);
    return (byte_range){nearest_step(clip.high / g.scale, g) - VEC_ROUNDER,
                        bvec_set(vec_quantize(vec_set(clip.low), q, 0)[0]), q.zero_point};
}

VEC_INLINE bvec nearest_bytes(const vec steps[VEC_QUARTERS], const byte_range *range)
{
    return bvec_max(bvec_from_floats(steps, range->high, range->zero_point), range->low);
}
