/* src/core/ops/kernels/spaced.h: vectors whose elements lie `step` apart in memory. As with vec_load_up_to,
 * `left` is how many elements remain, and lanes past them hold nothing of use. */
#pragma once

#include "base/util.h"
#include "core/simd/simd.h"

/* As int64_t, so that offsets made from it are too. */
#define LANES ((int64_t)VEC_LANES)

VEC_INLINE vec load_lanes(const float *p, int64_t step)
{
    /* As one initialiser, since setting lane after lane compiles to more loads than there are lanes. */
#define FOUR_FROM(lane) p[(lane)*step], p[((lane) + 1) * step], p[((lane) + 2) * step], p[((lane) + 3) * step]
#if VEC_LANES == 16
    return (vec){FOUR_FROM(0), FOUR_FROM(4), FOUR_FROM(8), FOUR_FROM(12)};
#elif VEC_LANES == 8
    return (vec){FOUR_FROM(0), FOUR_FROM(4)};
#else
    return (vec){FOUR_FROM(0)};
#endif
}

VEC_INLINE void store_lanes(float *p, int64_t step, vec x)
{
#pragma GCC unroll 16
    for (int lane = 0; lane < LANES; lane++)
        p[lane * step] = x[lane];
}

/* Inlined in every kernel, these two would add 140 kB to the program. */
__attribute__((noinline)) BD_UNUSED static vec load_apart(const float *p, int64_t step, int64_t left)
{
    if (left >= LANES)
        return load_lanes(p, step);
    float few[VEC_LANES] = {0};
    for (int64_t lane = 0; lane < left; lane++)
        few[lane] = p[lane * step];
    return vec_load(few);
}

__attribute__((noinline)) BD_UNUSED static void store_apart(float *p, int64_t step, int64_t left, vec x)
{
    if (left >= LANES) {
        store_lanes(p, step, x);
        return;
    }
    float few[VEC_LANES];
    vec_store(few, x);
    for (int64_t lane = 0; lane < left; lane++)
        p[lane * step] = few[lane];
}

VEC_INLINE vec load_spaced(const float *p, int64_t step, int64_t left)
{
    if (step == 1)
        return vec_load_up_to(p, left);
    return step == 0 ? vec_set(*p) : load_apart(p, step, left);
}

VEC_INLINE void store_spaced(float *p, int64_t step, int64_t left, vec x)
{
    if (step == 1)
        vec_store_up_to(p, left, x);
    else
        store_apart(p, step, left, x);
}
