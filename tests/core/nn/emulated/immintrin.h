/* Stands in for the compiler's header with the AVX-512 intrinsics that core/simd/avx512.h uses, lane
 * by lane as Intel defines them, so that the 16-lane kernels run in tests on a CPU without them. */
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,bugprone-macro-parentheses)
typedef float __m512 __attribute__((vector_size(64)));
typedef long long __m512i __attribute__((vector_size(64)));
typedef long long __m256i __attribute__((vector_size(32), aligned(1), may_alias));
typedef uint8_t __m128i __attribute__((vector_size(16), aligned(1), may_alias));
typedef uint16_t __m512bh __attribute__((vector_size(64)));
typedef uint16_t __mmask16;

typedef uint32_t emulated_words __attribute__((vector_size(64)));
typedef int16_t emulated_halves __attribute__((vector_size(64)));
typedef int8_t emulated_bytes __attribute__((vector_size(32)));

/* A vector whose lane i is `value`. */
#define EMULATE(type, value)                                                                                 \
    ({                                                                                                       \
        type result = {0};                                                                                   \
        for (unsigned i = 0; i < sizeof result / sizeof result[0]; i++)                                      \
            result[i] = (value);                                                                             \
        result;                                                                                              \
    })

#define _mm512_fmadd_ps(a, b, c) EMULATE(__m512, fmaf(a[i], b[i], c[i]))
#define _mm512_min_ps(a, b) EMULATE(__m512, a[i] < b[i] ? a[i] : b[i])
#define _mm512_max_ps(a, b) EMULATE(__m512, a[i] > b[i] ? a[i] : b[i])
#define _mm512_sqrt_ps(a) EMULATE(__m512, sqrtf(a[i]))
#define _mm512_maskz_loadu_ps(mask, p) EMULATE(__m512, (mask) >> i & 1 ? p[i] : 0)
#define _mm512_add_epi32(a, b) ((__m512i)((emulated_words)(a) + (emulated_words)(b)))
#define _mm512_cvtepi8_epi16(a) ((__m512i) __builtin_convertvector((emulated_bytes)(a), emulated_halves))
#define _mm512_cvtepu8_epi32(a) ((__m512i) __builtin_convertvector(a, emulated_words))
#define _mm512_cvtepi32_epi8(a) __builtin_convertvector((emulated_words)(a), __m128i)
#define _mm256_loadu_si256(p) (*(p))
#define _mm_loadu_si128(p) (*(const __m128i *)(p))
#define _mm_storeu_si128(p, a) (*(__m128i *)(p) = (a))

static inline void _mm512_mask_storeu_ps(float *p, __mmask16 mask, __m512 a)
{
    for (int i = 0; i < 16; i++)
        if (mask >> i & 1)
            p[i] = a[i];
}

static inline __mmask16 _mm512_movepi32_mask(__m512i a)
{
    __mmask16 mask = 0;
    for (int i = 0; i < 16; i++)
        mask |= (__mmask16)(((emulated_words)a)[i] >> 31 << i);
    return mask;
}

static inline __m512i _mm512_madd_epi16(__m512i a, __m512i b)
{
    emulated_halves x = (emulated_halves)a;
    emulated_halves y = (emulated_halves)b;
    return (__m512i)EMULATE(emulated_words,
                            (uint32_t)(x[2 * i] * y[2 * i]) + (uint32_t)(x[2 * i + 1] * y[2 * i + 1]));
}

static inline __m512i _mm512_maddubs_epi16(__m512i a, __m512i b)
{
    const uint8_t *x = (const uint8_t *)&a;
    const int8_t *y = (const int8_t *)&b;
    return (__m512i)EMULATE(
        emulated_halves,
        (int16_t)fmin(fmax(x[2 * i] * y[2 * i] + x[2 * i + 1] * y[2 * i + 1], INT16_MIN), INT16_MAX));
}

static inline __m512i _mm512_dpbusd_epi32(__m512i sum, __m512i a, __m512i b)
{
    const uint8_t *x = (const uint8_t *)&a;
    const int8_t *y = (const int8_t *)&b;
    emulated_words sums = (emulated_words)sum;
    for (int i = 0; i < 64; i++)
        sums[i / 4] += (uint32_t)(x[i] * y[i]);
    return (__m512i)sums;
}

static inline uint16_t emulated_to_half(float x)
{
    uint32_t bits = 0;
    memcpy(&bits, &x, sizeof bits);
    if (isnan(x))
        return (uint16_t)(bits >> 16 | 0x40);
    return (uint16_t)((isnormal(x) || isinf(x) ? bits + 0x7fff + (bits >> 16 & 1) : bits & 1U << 31) >> 16);
}

static inline __m512bh _mm512_cvtne2ps_pbh(__m512 high, __m512 low)
{
    return EMULATE(__m512bh, emulated_to_half(i < 16 ? low[i] : high[i - 16]));
}

static inline __m512 _mm512_dpbf16_ps(__m512 sum, __m512bh a, __m512bh b)
{
    emulated_words x = (emulated_words)a, y = (emulated_words)b;
    __m512 odd[] = {(__m512)(x >> 16 << 16), (__m512)(y >> 16 << 16)};
    __m512 even[] = {(__m512)(x << 16), (__m512)(y << 16)};
    return EMULATE(__m512, fmaf(even[0][i], even[1][i], fmaf(odd[0][i], odd[1][i], sum[i])));
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,bugprone-macro-parentheses)
