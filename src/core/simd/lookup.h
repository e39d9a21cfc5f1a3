/* src/core/simd/lookup.h: a small table of floats, read by every lane at once. */
#pragma once

#include "core/simd/simd.h"

/* table[index % 16] in each lane. */
VEC_INLINE vec vec_look_up(const float *table, uvec index)
{
#if defined(__AVX512F__) && VEC_LANES == 16
    return _mm512_permutexvar_ps((__m512i)index, vec_load(table));
#elif defined(__AVX2__) && VEC_LANES == 8
    return _mm256_blendv_ps(_mm256_permutevar8x32_ps(vec_load(table), (__m256i)index),
                            _mm256_permutevar8x32_ps(vec_load(table + 8), (__m256i)index),
                            (vec)(index << 28));
#else
    float found[VEC_LANES];
    for (int lane = 0; lane < VEC_LANES; lane++)
        found[lane] = table[index[lane] % 16];
    return vec_load(found);
#endif
}

/* x[index] in each lane. No index may be negative, or reach VEC_LANES. */
VEC_INLINE vec vec_permute(vec x, ivec index)
{
#if defined(__AVX512F__) && VEC_LANES == 16
    return _mm512_permutexvar_ps((__m512i)index, x);
#elif defined(__AVX2__) && VEC_LANES == 8
    return _mm256_permutevar8x32_ps(x, (__m256i)index);
#elif defined(SIMD_NEON)
    return (vec)vqtbl1q_u8((uint8x16_t)x, (uint8x16_t)(index * 0x04040404 + 0x03020100));
#else
    float found[VEC_LANES];
    for (int lane = 0; lane < VEC_LANES; lane++)
        found[lane] = x[index[lane]];
    return vec_load(found);
#endif
}
