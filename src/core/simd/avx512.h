/* src/core/simd/avx512.h: simd.h's primitives for AVX-512. */
#pragma once

#include <immintrin.h>

#define KERNEL(name) name##_avx512
#define VEC_REGISTERS 32

VEC_INLINE vec vec_fma(vec a, vec b, vec c)
{
    return _mm512_fmadd_ps(a, b, c);
}

VEC_INLINE vec vec_select(ivec mask, vec a, vec b)
{
    return (vec)ivec_select(mask, (ivec)a, (ivec)b);
}

VEC_INLINE vec vec_min(vec a, vec b)
{
    return _mm512_min_ps(a, b);
}

VEC_INLINE vec vec_max(vec a, vec b)
{
    return _mm512_max_ps(a, b);
}

VEC_INLINE vec vec_sqrt(vec x)
{
    return _mm512_sqrt_ps(x);
}

VEC_INLINE bool vec_any(ivec mask)
{
    return _mm512_movepi32_mask((__m512i)mask) != 0;
}

VEC_INLINE vec vec_load_first(const float *p, size_t n)
{
    return _mm512_maskz_loadu_ps((__mmask16)((1U << n) - 1), p);
}

VEC_INLINE void vec_store_first(float *p, size_t n, vec x)
{
    _mm512_mask_storeu_ps(p, (__mmask16)((1U << n) - 1), x);
}

VEC_INLINE ivec ivec_load_byte_pairs(const int8_t *p)
{
    return (ivec)_mm512_cvtepi8_epi16(_mm256_loadu_si256((const __m256i *)p));
}

VEC_INLINE ivec ivec_dot_pairs(ivec a, ivec b, ivec sum)
{
    return (ivec)_mm512_add_epi32((__m512i)sum, _mm512_madd_epi16((__m512i)a, (__m512i)b));
}

VEC_INLINE ivec ivec_dot_quads(ivec a, ivec b, ivec sum)
{
    return ivec_dot_pairs((ivec)_mm512_maddubs_epi16((__m512i)a, (__m512i)b), ivec_set(0x10001), sum);
}

#define VEC_MOVES_BYTES 1

VEC_INLINE ivec ivec_load_bytes(const uint8_t *p)
{
    return (ivec)_mm512_cvtepu8_epi32(_mm_loadu_si128((const void *)p));
}

VEC_INLINE void ivec_store_bytes(uint8_t *p, ivec x)
{
    _mm_storeu_si128((void *)p, _mm512_cvtepi32_epi8((__m512i)x));
}

#define VEC_HAS_ANY_QUADS 1
#define VEC_HAS_HALVES 1
#define VEC_HAS_AMX 1

/* In assembly, since a compiler that was allowed these might use them where the CPU has not been asked. */
#if defined(__AVX512F__)
VEC_INLINE ivec ivec_dot_any_quads(ivec a, ivec b, ivec sum)
{
    __asm__ volatile("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}

VEC_INLINE vec vec_to_halves(vec low, vec high)
{
    vec halves;
    __asm__ volatile("vcvtne2ps2bf16 %1, %2, %0" : "=v"(halves) : "v"(low), "v"(high));
    return halves;
}

VEC_INLINE vec vec_dot_halves(vec a, vec b, vec sum)
{
    __asm__ volatile("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}
#else
#define ivec_dot_any_quads(a, b, sum) ((ivec)_mm512_dpbusd_epi32((__m512i)(sum), (__m512i)(a), (__m512i)(b)))
#define vec_to_halves(low, high) ((vec)_mm512_cvtne2ps_pbh(high, low))
#define vec_dot_halves(a, b, sum) _mm512_dpbf16_ps(sum, (__m512bh)(a), (__m512bh)(b))
#endif
