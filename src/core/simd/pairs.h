/* src/core/simd/pairs.h: two int16_t in each lane, the first one low. */
#pragma once

#include "core/simd/simd.h"

/* Whether products of pairs can outrun those of floats. NEON's take as many instructions. */
#if defined(SIMD_AVX512) || defined(SIMD_AVX2)
#define VEC_HAS_FAST_PAIRS 1
#else
#define VEC_HAS_FAST_PAIRS 0
#endif

/* The integers nearest to low * factor and to high * factor, which must fit. */
VEC_INLINE ivec vec_to_pairs(vec low, vec high, vec factor)
{
    vec shift = vec_set(0x1.8p23F); /* leaves the integer in the last bits of the sum */
    return (ivec)(((uvec)vec_fma(low, factor, shift) & 0xffff) | (uvec)vec_fma(high, factor, shift) << 16);
}

/* The first (0) or the second (1) of each pair. */
VEC_INLINE vec vec_from_pairs(ivec pairs, int which)
{
    return vec_from_ints((ivec)((uvec)pairs << (which ? 0 : 16)) >> 16);
}

#if VEC_HAS_FAST_PAIRS
/* Lanes 0, 2, 4 and so on: a's, then b's. */
VEC_INLINE vec vec_even_lanes(vec a, vec b)
{
#if VEC_LANES == 16
    return __builtin_shufflevector(a, b, 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
#else
    return (vec)_mm256_permute4x64_pd((__m256d)_mm256_shuffle_ps(a, b, 0x88), 0xd8);
#endif
}

VEC_INLINE vec vec_odd_lanes(vec a, vec b)
{
#if VEC_LANES == 16
    return __builtin_shufflevector(a, b, 1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31);
#else
    return (vec)_mm256_permute4x64_pd((__m256d)_mm256_shuffle_ps(a, b, 0xdd), 0xd8);
#endif
}
#endif

/* ivec_dot_pairs for a long unrolled loop, in which the compiler would move the sums to the stack. `fused`
 * takes one instruction, and needs nd_isa_has_fused_pairs. */
VEC_INLINE vec vec_add_pair_products(vec sum, vec a, vec b, bool fused)
{
#if defined(__AVX512F__)
    if (fused) {
        __asm__ volatile("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
        return sum;
    }
#elif defined(__AVX2__)
    vec products;
    if (fused)
        __asm__ volatile("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
    else
        __asm__ volatile("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
                         : "+x"(sum), "=&x"(products)
                         : "x"(a), "x"(b));
    return sum;
#endif
    (void)fused;
    return (vec)ivec_dot_pairs((ivec)a, (ivec)b, (ivec)sum);
}
