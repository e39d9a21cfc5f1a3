/* src/core/simd/baseline.h: simd.h's primitives in portable C, for any CPU. */
#pragma once

#include <math.h>

#define KERNEL(name) name##_baseline
#define VEC_REGISTERS 16

typedef int16_t vec_halves __attribute__((vector_size(sizeof(vec))));

VEC_INLINE vec vec_fma(vec a, vec b, vec c)
{
    return a * b + c;
}

VEC_INLINE vec vec_select(ivec mask, vec a, vec b)
{
    return (vec)ivec_select(mask, (ivec)a, (ivec)b);
}

VEC_INLINE vec vec_min(vec a, vec b)
{
    return vec_select(a < b, a, b);
}

VEC_INLINE vec vec_max(vec a, vec b)
{
    return vec_select(a > b, a, b);
}

VEC_INLINE vec vec_sqrt(vec x)
{
    return (vec){sqrtf(x[0]), sqrtf(x[1]), sqrtf(x[2]), sqrtf(x[3])};
}

VEC_INLINE bool vec_any(ivec mask)
{
    return (mask[0] | mask[1] | mask[2] | mask[3]) != 0;
}

/* Out of line, as the ends of loops would otherwise be much of these kernels' code. */
static __attribute__((noinline, unused)) vec vec_load_first(const float *p, size_t n)
{
    return (vec){n > 0 ? p[0] : 0, n > 1 ? p[1] : 0, n > 2 ? p[2] : 0, n > 3 ? p[3] : 0};
}

static __attribute__((noinline, unused)) void vec_store_first(float *p, size_t n, vec x)
{
    for (size_t lane = 0; lane < n; lane++)
        p[lane] = x[lane];
}

VEC_INLINE ivec ivec_load_byte_pairs(const int8_t *p)
{
    return (ivec)(vec_halves){p[0], p[1], p[2], p[3], p[4], p[5], p[6], p[7]};
}

VEC_INLINE ivec ivec_dot_pairs(ivec a, ivec b, ivec sum)
{
    ivec low = ((ivec)((uvec)a << 16) >> 16) * ((ivec)((uvec)b << 16) >> 16);
    return (ivec)((uvec)sum + (uvec)low + (uvec)((a >> 16) * (b >> 16)));
}

VEC_INLINE ivec ivec_dot_quads(ivec a, ivec b, ivec sum)
{
    vec_halves low = (vec_halves)(a & 0x00ff00ff) * ((vec_halves)((uvec)b << 8) >> 8);
    vec_halves high = (vec_halves)((a >> 8) & 0x00ff00ff) * ((vec_halves)b >> 8);
    return ivec_dot_pairs((ivec)(low + high), ivec_set(0x10001), sum);
}
