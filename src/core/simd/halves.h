/* src/core/simd/halves.h: vectors to and from 16-bit floats. Narrowing rounds to the nearest, ties to even,
 * and NaN stays NaN. */
#pragma once

#include <math.h>

#include "core/simd/simd.h"

typedef uint16_t half_vec __attribute__((vector_size(2 * VEC_LANES), aligned(2), may_alias));

VEC_INLINE vec vec_from_bf16(half_vec x)
{
    return (vec)(__builtin_convertvector(x, uvec) << 16);
}

VEC_INLINE half_vec vec_to_bf16(vec x)
{
    uvec bits = (uvec)x, rounded = bits + 0x7fff + (bits >> 16 & 1);
    return __builtin_convertvector(
        (uvec)vec_select(vec_is_nan(x), vec_copy_sign(vec_set(NAN), x), (vec)rounded) >> 16, half_vec);
}

/* Every CPU with AVX2 has these two instructions. */
VEC_INLINE vec vec_from_f16(half_vec x)
{
#if defined(__AVX2__)
    vec wide;
    __asm__("vcvtph2ps %1, %0" : "=v"(wide) : "v"(x));
    return wide;
#elif defined(SIMD_NEON)
    return vcvt_f32_f16((float16x4_t)x);
#else
    ivec bits = __builtin_convertvector(x, ivec), size = bits & 0x7fff;
    ivec normal = ((size << 13) + ((127 - 15) << 23)) | ((size >= 0x7c00) & 0x7f800000);
    vec magnitude = vec_select(size < 0x400, vec_from_ints(size) * 0x1p-24F, (vec)normal);
    return vec_copy_sign(magnitude, (vec)((uvec)bits << 16));
#endif
}

VEC_INLINE half_vec vec_to_f16(vec x)
{
#if defined(__AVX2__)
    half_vec narrow;
    __asm__("vcvtps2ph $0, %1, %0" : "=v"(narrow) : "v"(x));
    return narrow;
#elif defined(SIMD_NEON)
    return (half_vec)vcvt_f16_f32(x);
#else
    vec size = vec_abs(x);
    uvec bits = (uvec)size;
    uvec normal = (bits - ((127 - 15) << 23) + 0xfff + (bits >> 13 & 1)) >> 13;
    /* The last place of a half is that of the smallest subnormal, so adding it rounds. */
    ivec subnormal = (ivec)(size + 0.5F) - (ivec)vec_set(0.5F);
    ivec finite = ivec_select(size < 0x1p-14F, subnormal, (ivec)normal);
    ivec magnitude = ivec_select(size < 65520.0F, finite, 0x7c00 | (vec_is_nan(x) & 0x200));
    return __builtin_convertvector(magnitude | ((ivec)x >> 16 & 0x8000), half_vec);
#endif
}
