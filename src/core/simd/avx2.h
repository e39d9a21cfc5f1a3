/* src/core/simd/avx2.h: simd.h's primitives for AVX2 with FMA. */
#pragma once

#include <immintrin.h>

#define KERNEL(name) name##_avx2
#define VEC_REGISTERS 16

VEC_INLINE vec vec_fma(vec a, vec b, vec c)
{
    return _mm256_fmadd_ps(a, b, c);
}

VEC_INLINE vec vec_select(ivec mask, vec a, vec b)
{
    return _mm256_blendv_ps(b, a, (vec)mask);
}

VEC_INLINE vec vec_min(vec a, vec b)
{
    return _mm256_min_ps(a, b);
}

VEC_INLINE vec vec_max(vec a, vec b)
{
    return _mm256_max_ps(a, b);
}

VEC_INLINE vec vec_sqrt(vec x)
{
    return _mm256_sqrt_ps(x);
}

VEC_INLINE bool vec_any(ivec mask)
{
    return _mm256_movemask_ps((vec)mask) != 0;
}

VEC_INLINE vec vec_load_first(const float *p, size_t n)
{
    return _mm256_maskload_ps(p, (__m256i)vec_first_lanes(n));
}

VEC_INLINE void vec_store_first(float *p, size_t n, vec x)
{
    /* In pieces, as a masked store is very slow on AMD's cores. */
    if (n == VEC_LANES) {
        vec_store(p, x);
        return;
    }
    __m128 part = _mm256_castps256_ps128(x);
    if (n & 4) {
        _mm_storeu_ps(p, part);
        part = _mm256_extractf128_ps(x, 1);
        p += 4;
    }
    if (n & 2) {
        _mm_storeu_si64(p, (__m128i)part);
        part = _mm_movehl_ps(part, part);
        p += 2;
    }
    if (n & 1)
        _mm_store_ss(p, part);
}

VEC_INLINE ivec ivec_load_byte_pairs(const int8_t *p)
{
    return (ivec)_mm256_cvtepi8_epi16(_mm_loadu_si128((const __m128i *)p));
}

VEC_INLINE ivec ivec_dot_pairs(ivec a, ivec b, ivec sum)
{
    return (ivec)_mm256_add_epi32((__m256i)sum, _mm256_madd_epi16((__m256i)a, (__m256i)b));
}

VEC_INLINE ivec ivec_dot_quads(ivec a, ivec b, ivec sum)
{
    return ivec_dot_pairs((ivec)_mm256_maddubs_epi16((__m256i)a, (__m256i)b), ivec_set(0x10001), sum);
}

#define VEC_MOVES_BYTES 1

VEC_INLINE ivec ivec_load_bytes(const uint8_t *p)
{
    return (ivec)_mm256_cvtepu8_epi32(_mm_loadu_si64(p));
}

VEC_INLINE void ivec_store_bytes(uint8_t *p, ivec x)
{
    __m256i words = _mm256_shuffle_epi8((__m256i)x, _mm256_set1_epi32(0x0c080400));
    _mm_storeu_si64(p, _mm_unpacklo_epi32(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1)));
}
