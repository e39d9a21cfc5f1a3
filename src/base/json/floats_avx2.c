/* Long runs of floats that have one digit before their point, four at a time. Every such number is found by
 * its point, so that none has to wait for the one before. The arithmetic and its limits are those of
 * floats.c. */
#include "base/json/floats.h"

#include "base/util.h"

#ifdef __x86_64__
#include <immintrin.h>

#define AVX2 __attribute__((target("avx2,bmi,popcnt")))

enum {
    BLOCK = 64,
    LANES = 4,
    CHUNK = 64, /* numbers */
};

typedef int32_t lanes __attribute__((vector_size(LANES * 4), aligned(4), may_alias));

typedef struct chunk {
    int32_t points[CHUNK + BLOCK + LANES]; /* their places */
    int32_t heads[CHUNK + 1];              /* the four bytes before each */
    int32_t counts[CHUNK + 1];             /* of the digits behind it */
    __m128i digits[CHUNK + 1];             /* the values of the first of those, and then zeros */
} chunk;

AVX2 static inline uint64_t points_of(const char *at)
{
    return (uint32_t)_mm256_movemask_epi8(
        _mm256_cmpeq_epi8(_mm256_loadu_si256((const void *)at), _mm256_set1_epi8('.')));
}

/* Notes LANES bits whether or not there are so many, since a branch on that would be mispredicted. */
AVX2 static inline uint64_t note_bits(uint64_t bits, int32_t offset, int32_t *out)
{
#pragma GCC unroll 4
    for (int i = 0; i < LANES; i++, bits = _blsr_u64(bits)) {
        int32_t place = offset + (int32_t)_tzcnt_u64(bits);
        __asm__("" : "+r"(place)); /* or GCC gathers them in a vector, which is slower */
        out[i] = place;
    }
    return bits;
}

/* Returns how many it found, which may be a few more than CHUNK. It gives up on a text that has few. */
AVX2 static size_t find_points(const char *at, size_t size, int32_t *points)
{
    size_t count = 0;
    size = BD_MIN(size, (size_t)CHUNK * BD_FLOAT_WINDOW);
    for (size_t offset = 0; count <= CHUNK && offset + BLOCK <= size; offset += BLOCK) {
        uint64_t bits = points_of(at + offset) | points_of(at + offset + BLOCK / 2) << BLOCK / 2;
        int32_t *out = points + count;
        count += (size_t)__builtin_popcountll(bits);
        while ((bits = note_bits(bits, (int32_t)offset, out)))
            out += LANES;
    }
    return count;
}

AVX2 static inline void take_apart(const char *at, chunk *numbers, size_t i)
{
    const char *point = at + numbers->points[i];
    __m256i digits = _mm256_loadu_si256((const void *)(point + 1)) ^ _mm256_set1_epi8('0');
    size_t count =
        _tzcnt_u32((uint32_t)_mm256_movemask_epi8(_mm256_adds_epu8(digits, _mm256_set1_epi8(0x7f - 9))));
    memcpy(&numbers->heads[i], point - sizeof(int32_t), sizeof(int32_t));
    numbers->counts[i] = (int32_t)count;
    numbers->digits[i] = _mm256_castsi256_si128(digits) &
                         _mm_loadu_si128((const void *)(bd_digit_masks + BD_FLOAT_WINDOW - count));
}

/* -1 in the lanes whose head has that character `back` bytes before its digit. */
AVX2 static inline lanes has_before(lanes heads, lanes back, char character)
{
    return (heads >> (24 - 8 * back) & 0xff) == character;
}

/* The first eight places of four numbers in the low half, and the next eight in the high one. */
AVX2 static inline __m256i join_digits(const __m128i *digits)
{
    __m256i fours[2];
#pragma GCC unroll 2
    for (int i = 0; i < 2; i++) {
        __m256i twos = _mm256_maddubs_epi16(_mm256_loadu_si256((const __m256i_u *)digits + i),
                                            _mm256_set1_epi16(1 << 8 | 10));
        fours[i] = _mm256_madd_epi16(twos, _mm256_set1_epi32(1 << 16 | 100));
    }
    __m256i eights =
        _mm256_madd_epi16(_mm256_packs_epi32(fours[0], fours[1]), _mm256_set1_epi32(1 << 16 | 10000));
    return _mm256_permutevar8x32_epi32(eights, _mm256_setr_epi32(0, 4, 2, 6, 1, 5, 3, 7));
}

/* Writes four numbers, and returns a bit for each that is right, and has a comma and a good head behind it.
 */
AVX2 static inline unsigned put_together(const chunk *numbers, size_t i, float *out)
{
    const lanes one = {1, 1, 1, 1};
    lanes heads = *(const lanes *)&numbers->heads[i], next = *(const lanes *)&numbers->heads[i + 1];
    lanes counts = *(const lanes *)&numbers->counts[i];
    lanes back = one - has_before(next, one, '-');
    back -= has_before(next, back, ' ');
    lanes is_good = has_before(next, back, ',') & (next >> 24 >= '0') & (next >> 24 <= '9') & (counts > 0);
    is_good &=
        *(const lanes *)&numbers->points[i + 1] - *(const lanes *)&numbers->points[i] == counts + back + 2;

    __m256i places = join_digits(&numbers->digits[i]);
    lanes high = (heads >> 24 & 0xf) * 100000000 + (lanes)_mm256_castsi256_si128(places);
    is_good &= (high >= 1000) | (counts <= BD_FLOAT_PLACES); /* as least_places */
    __m256d values = _mm256_cvtepi32_pd((__m128i)high) * 1e-8 +
                     _mm256_cvtepi32_pd(_mm256_extracti128_si256(places, 1)) * 1e-16;
    lanes signs = has_before(heads, one, '-') & INT32_MIN;
    _mm_storeu_ps(out, (__m128)((lanes)_mm256_cvtpd_ps(values) | signs));

    __m256i is_clear = (((__m256i)values + (BD_TIE_MARGIN - BD_TIE)) & (2 * BD_TIE - 1)) > 2 * BD_TIE_MARGIN;
    return (unsigned)(_mm_movemask_ps((__m128)is_good) & _mm256_movemask_pd((__m256d)is_clear));
}

/* Moves *at past the numbers that it has read, and returns their count. */
AVX2 static size_t read_chunk(const char **at, const char *last, float *out, size_t most)
{
    chunk numbers;
    const char *text = *at, *first = text + (*text == '-');
    size_t found = find_points(text, (size_t)(last - text), numbers.points);
    if (found <= LANES || text + numbers.points[0] != first + 1 || (unsigned)(*first - '0') > 9)
        return 0;
    most = BD_MIN(BD_MIN(found - 1, most), CHUNK) / LANES * LANES;
    for (size_t i = 0; i <= most; i++)
        take_apart(text, &numbers, i);
    size_t count = 0;
    for (; count < most; count += LANES) {
        unsigned good = put_together(&numbers, count, out + count);
        if (good != (1U << LANES) - 1) {
            count += _tzcnt_u32(~good);
            break;
        }
    }
    const char *digit = text + numbers.points[count] - 1;
    *at = digit - (digit[-1] == '-');
    return count;
}

size_t bd_json_wide_run(const char **at, const char *last, float *out, size_t most)
{
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("bmi"))
        return 0;
    size_t count = 0;
    for (size_t more = CHUNK; more == CHUNK && *at < last; count += more)
        more = read_chunk(at, last, out + count, most - count);
    return count;
}
#else
size_t bd_json_wide_run(BD_UNUSED const char **at, BD_UNUSED const char *last, BD_UNUSED float *out,
                        BD_UNUSED size_t most)
{
    return 0;
}
#endif
