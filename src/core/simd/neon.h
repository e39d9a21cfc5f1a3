/* src/core/simd/neon.h: simd.h's primitives for 64-bit Arm. */
#pragma once

#include <arm_neon.h>

#define KERNEL(name) name##_neon
#define VEC_REGISTERS 32

VEC_INLINE vec vec_fma(vec a, vec b, vec c)
{
    return vfmaq_f32(c, a, b);
}

VEC_INLINE vec vec_select(ivec mask, vec a, vec b)
{
    return vbslq_f32((uint32x4_t)mask, a, b);
}

VEC_INLINE vec vec_min(vec a, vec b)
{
    return vminq_f32(a, b);
}

VEC_INLINE vec vec_max(vec a, vec b)
{
    return vmaxq_f32(a, b);
}

VEC_INLINE vec vec_sqrt(vec x)
{
    return vsqrtq_f32(x);
}

VEC_INLINE bool vec_any(ivec mask)
{
    return vmaxvq_u32((uint32x4_t)mask) != 0;
}

VEC_INLINE vec vec_load_first(const float *p, size_t n)
{
    return (vec){n > 0 ? p[0] : 0, n > 1 ? p[1] : 0, n > 2 ? p[2] : 0, n > 3 ? p[3] : 0};
}

VEC_INLINE void vec_store_first(float *p, size_t n, vec x)
{
    for (size_t lane = 0; lane < n; lane++)
        p[lane] = x[lane];
}

VEC_INLINE ivec ivec_load_byte_pairs(const int8_t *p)
{
    return (ivec)vmovl_s8(vld1_s8(p));
}

VEC_INLINE ivec ivec_dot_pairs(ivec a, ivec b, ivec sum)
{
    int32x4_t low = vmull_s16(vget_low_s16((int16x8_t)a), vget_low_s16((int16x8_t)b));
    return vaddq_s32(sum, vpaddq_s32(low, vmull_high_s16((int16x8_t)a, (int16x8_t)b)));
}

VEC_INLINE ivec ivec_dot_quads(ivec a, ivec b, ivec sum)
{
    int16x8_t low =
        vmulq_s16((int16x8_t)vmovl_u8(vget_low_u8((uint8x16_t)a)), vmovl_s8(vget_low_s8((int8x16_t)b)));
    int16x8_t high = vmulq_s16((int16x8_t)vmovl_high_u8((uint8x16_t)a), vmovl_high_s8((int8x16_t)b));
    return vpadalq_s16(sum, vpaddq_s16(low, high));
}
