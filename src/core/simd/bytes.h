/* src/core/simd/bytes.h: whole vectors of unsigned bytes. No pointer needs to be aligned. */
#pragma once

#include "core/simd/simd.h"

enum {
    VEC_BYTES = sizeof(vec),
    VEC_QUARTERS = sizeof(float), /* vectors of floats that make one of bytes */
};

typedef uint8_t bvec __attribute__((vector_size(VEC_BYTES)));

VEC_INLINE bvec bvec_set(int32_t x)
{
    return (uint8_t)x + (bvec){0};
}

/* Copies fewer than VEC_BYTES, with no call that would empty the registers. */
VEC_INLINE void copy_few_bytes(uint8_t *to, const uint8_t *from, size_t n)
{
#pragma GCC unroll 6
    for (size_t piece = VEC_BYTES / 2; piece > 0; piece /= 2) {
        if (n & piece) {
            memcpy(to, from, piece);
            to += piece;
            from += piece;
        }
    }
}

/* Reads only `left` bytes if they are fewer than a vector; the others are 0. */
VEC_INLINE bvec bvec_load_up_to(const uint8_t *p, int64_t left)
{
    if (__builtin_expect(left >= VEC_BYTES, 1))
        return (bvec)vec_load((const void *)p);
#if defined(__AVX512F__) && VEC_LANES == 16
    return (bvec)_mm512_maskz_loadu_epi8((1ULL << left) - 1, p);
#else
    bvec x = {0};
    copy_few_bytes((uint8_t *)&x, p, (size_t)left);
    return x;
#endif
}

VEC_INLINE void bvec_store_up_to(uint8_t *p, int64_t left, bvec x)
{
    if (__builtin_expect(left >= VEC_BYTES, 1)) {
        vec_store((void *)p, (vec)x);
        return;
    }
#if defined(__AVX512F__) && VEC_LANES == 16
    _mm512_mask_storeu_epi8(p, (1ULL << left) - 1, (__m512i)x);
#else
    copy_few_bytes(p, (const uint8_t *)&x, (size_t)left);
#endif
}

/* As ivec_load_bytes. */
VEC_INLINE ivec ivec_load_bytes_up_to(const uint8_t *p, int64_t left)
{
    if (__builtin_expect(left >= VEC_LANES, 1))
        return ivec_load_bytes(p);
#if defined(__AVX512F__) && VEC_LANES == 16
    return (ivec)_mm512_cvtepu8_epi32(_mm_maskz_loadu_epi8((__mmask16)((1U << left) - 1), p));
#else
    uint64_t some[2] = {0};
    for (int64_t i = 0; i < left; i++)
        some[VEC_LANES > 8 ? i / 8 : 0] |= (uint64_t)p[i] << i % 8 * 8;
    return ivec_load_bytes((const uint8_t *)some);
#endif
}

/* Stores up to `left` bytes of one of x's `parts` equal parts. Both `part` and `parts` are constants. */
VEC_INLINE void bvec_store_part(uint8_t *p, int64_t left, bvec x, int part, int parts)
{
    const int64_t size = VEC_BYTES / parts;
    if (__builtin_expect(left >= size, 1)) {
        memcpy(p, (const uint8_t *)&x + part * size, (size_t)size);
        return;
    }
    bvec first = {0};
    memcpy(&first, (const uint8_t *)&x + part * size, (size_t)size);
    bvec_store_up_to(p, left & (size - 1), first);
}

VEC_INLINE bvec bvec_max(bvec a, bvec b)
{
#if defined(__AVX512F__) && VEC_LANES == 16
    return (bvec)_mm512_max_epu8((__m512i)a, (__m512i)b);
#elif defined(__AVX2__) && VEC_LANES == 8
    return (bvec)_mm256_max_epu8((__m256i)a, (__m256i)b);
#else
    return a ^ ((a ^ b) & (bvec)(b > a));
#endif
}

/* Rounds four vectors to the nearest integers, ties to even, and adds `zero_point`. A byte saturates at 0,
 * which NaN gives too, and at high + zero_point, which must not pass 255. */
VEC_INLINE bvec bvec_from_floats(const vec x[VEC_QUARTERS], vec high, int32_t zero_point)
{
#if defined(__AVX512F__) && VEC_LANES == 16
    __m512i zero = _mm512_set1_epi16((int16_t)zero_point), halves[2];
#pragma GCC unroll 2
    for (int64_t i = 0; i < 2; i++)
        halves[i] = _mm512_adds_epi16(_mm512_packs_epi32(_mm512_cvtps_epi32(vec_min(high, x[2 * i])),
                                                         _mm512_cvtps_epi32(vec_min(high, x[2 * i + 1]))),
                                      zero);
    return (bvec)_mm512_permutexvar_epi32(
        (__m512i)(ivec){0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15},
        _mm512_packus_epi16(halves[0], halves[1]));
#elif defined(__AVX2__) && VEC_LANES == 8
    __m256i zero = _mm256_set1_epi16((int16_t)zero_point), halves[2];
#pragma GCC unroll 2
    for (int64_t i = 0; i < 2; i++)
        halves[i] = _mm256_adds_epi16(_mm256_packs_epi32(_mm256_cvtps_epi32(vec_min(high, x[2 * i])),
                                                         _mm256_cvtps_epi32(vec_min(high, x[2 * i + 1]))),
                                      zero);
    return (bvec)_mm256_permutevar8x32_epi32(_mm256_packus_epi16(halves[0], halves[1]),
                                             (__m256i)(ivec){0, 4, 1, 5, 2, 6, 3, 7});
#else
    uint8_t bytes[VEC_BYTES];
#pragma GCC unroll 4
    for (int64_t i = 0; i < VEC_QUARTERS; i++) {
        vec low_bits = vec_min(high, vec_at_least(x[i], vec_set((float)-zero_point))) + 0x1.8p23F;
        ivec_store_bytes(bytes + i * VEC_LANES, (ivec)low_bits + zero_point);
    }
    return bvec_load_up_to(bytes, VEC_BYTES);
#endif
}

/* ivec_dot_quads for a long unrolled loop. With 16 registers there is none to spare for its constant. */
VEC_INLINE vec vec_add_quad_products(vec sum, vec a, vec b)
{
#if defined(__AVX2__) && VEC_LANES == 8
    static const ivec ones = {0x10001, 0x10001, 0x10001, 0x10001, 0x10001, 0x10001, 0x10001, 0x10001};
    vec products;
    __asm__ volatile("vpmaddubsw %3, %2, %1\n\tvpmaddwd %4, %1, %1\n\tvpaddd %1, %0, %0"
                     : "+x"(sum), "=&x"(products)
                     : "x"(a), "x"(b), "m"(ones));
    return sum;
#else
    return vec_pinned((vec)ivec_dot_quads((ivec)a, (ivec)b, (ivec)sum));
#endif
}

/* table[x] in each lane, from a table of 256. */
VEC_INLINE bvec bvec_look_up(const uint8_t *table, bvec x)
{
#if defined(__AVX512F__) && VEC_LANES == 16
    /* A pair of entries is picked as a word, for the even bytes and then for the odd ones. */
    const __m512i *words = (const void *)table;
    __m512i pairs[2];
#pragma GCC unroll 2
    for (int odd = 0; odd < 2; odd++) {
        __m512i index = odd ? _mm512_srli_epi16((__m512i)x, 9) : _mm512_srli_epi16((__m512i)x, 1);
        pairs[odd] = _mm512_mask_blend_epi16(
            _mm512_test_epi16_mask(index, _mm512_set1_epi16(64)),
            _mm512_permutex2var_epi16(_mm512_loadu_si512(words), index, _mm512_loadu_si512(words + 1)),
            _mm512_permutex2var_epi16(_mm512_loadu_si512(words + 2), index, _mm512_loadu_si512(words + 3)));
    }
    __m512i even = _mm512_mask_srli_epi16(pairs[0], _mm512_test_epi16_mask((__m512i)x, _mm512_set1_epi16(1)),
                                          pairs[0], 8);
    __m512i odd = _mm512_mask_slli_epi16(
        pairs[1], _mm512_testn_epi16_mask((__m512i)x, _mm512_set1_epi16(0x100)), pairs[1], 8);
    return (bvec)_mm512_mask_blend_epi8(0xaaaaaaaaaaaaaaaaULL, even, odd);
#elif defined(__AVX2__) && VEC_LANES == 8
    /* A shuffle gives 0 where the top bit is set, so each row of 16 joins its twin in the other half. */
    __m256i rows[8], flipped = (__m256i)(x ^ 0x80);
#pragma GCC unroll 8
    for (int64_t i = 0; i < 8; i++) {
        const __m128i *row = (const void *)(table + 16 * i);
        rows[i] = _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128(row)), (__m256i)x) |
                  _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128(row + 8)), flipped);
    }
#pragma GCC unroll 3
    for (int bit = 1, half = 4; bit <= 3; bit++, half /= 2) {
        __m256i is_set = _mm256_slli_epi16((__m256i)x, bit);
#pragma GCC unroll 4
        for (int i = 0; i < half; i++)
            rows[i] = _mm256_blendv_epi8(rows[i], rows[i + half], is_set);
    }
    return (bvec)rows[0];
#elif defined(SIMD_NEON)
    uint8x16_t found = vqtbl4q_u8(vld1q_u8_x4(table), (uint8x16_t)x);
#pragma GCC unroll 3
    for (int first = 64; first < 256; first += 64)
        found = vqtbx4q_u8(found, vld1q_u8_x4(table + first), (uint8x16_t)(x - (uint8_t)first));
    return (bvec)found;
#else
    uint8_t found[VEC_BYTES];
    for (int lane = 0; lane < VEC_BYTES; lane++)
        found[lane] = table[x[lane]];
    return bvec_load_up_to(found, VEC_BYTES);
#endif
}
