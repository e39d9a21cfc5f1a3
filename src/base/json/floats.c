/* The fast reader for lists of floats, where most of a JSON request's time goes. */
#include "base/json/reader.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

enum {
    WHOLE_DIGITS = 9,
    PLACES = 16,
    LONGEST_NUMBER = 1 + WHOLE_DIGITS + 1 + 2 * PLACES + 1, /* what one look may read, with - . and , */
};

/* find_comma returns the place of the first comma in at[0..2 * PLACES), or that size. read_places returns
 * how many digits start at[0..PLACES), and their value once zeros have filled the other places. The
 * lengths of numbers vary at random, so a branch on them would cost more than all of this. */
#ifdef __SSE2__
static inline size_t find_comma(const char *at)
{
    __m128i first = _mm_cmpeq_epi8(_mm_loadu_si128((const void *)at), _mm_set1_epi8(','));
    __m128i second = _mm_cmpeq_epi8(_mm_loadu_si128((const void *)(at + PLACES)), _mm_set1_epi8(','));
    uint64_t later = (unsigned)_mm_movemask_epi8(second) | 1U << PLACES;
    return (size_t)__builtin_ctzll((unsigned)_mm_movemask_epi8(first) | later << PLACES);
}

static inline size_t read_places(const char *at, int64_t *value)
{
    static const int8_t keep[2 * PLACES] = {-1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1};
    __m128i digits = _mm_sub_epi8(_mm_loadu_si128((const void *)at), _mm_set1_epi8('0'));
    __m128i others = _mm_adds_epu8(digits, _mm_set1_epi8(0x7f - 9));
    size_t count = (size_t)__builtin_ctz((unsigned)_mm_movemask_epi8(others) | 1U << PLACES);
    digits = _mm_and_si128(digits, _mm_loadu_si128((const void *)(keep + PLACES - count)));

    __m128i twos = _mm_srli_epi16(_mm_mullo_epi16(digits, _mm_set1_epi16(10 << 8 | 1)), 8);
    __m128i fours = _mm_madd_epi16(twos, _mm_set1_epi32(1 << 16 | 100));
    __m128i eights = _mm_madd_epi16(_mm_packs_epi32(fours, fours), _mm_set1_epi32(1 << 16 | 10000));
    uint64_t halves = (uint64_t)eights[0];
    *value = (int64_t)((halves & UINT32_MAX) * 100000000 + (halves >> 32));
    return count;
}
#else
static inline size_t find_comma(const char *at)
{
    const char *comma = memchr(at, ',', (size_t)2 * PLACES);
    return comma ? (size_t)(comma - at) : (size_t)2 * PLACES;
}

static inline size_t read_places(const char *at, int64_t *value)
{
    size_t count = 0;
    for (*value = 0; count < PLACES && (uint32_t)(at[count] - '0') <= 9; count++)
        *value = *value * 10 + (at[count] - '0');
    for (size_t place = count; place < PLACES; place++)
        *value *= 10;
    return count;
}
#endif

/* Adds the first places to *value, and returns where the digits end. NULL if there are none, or if
 * further places could matter. */
static inline const char *read_fraction(const char *at, double *value)
{
    int64_t places;
    size_t count = read_places(at, &places);
    *value += (double)places * 1e-16;
    if (count == PLACES)
        return *value < 1e-5 ? NULL : at + count + read_places(at + count, &places);
    return count ? at + count : NULL;
}

/* `value` is off by at most 1e-11 of itself, which is under 2^17 in its last place. So it rounds to the
 * same float as the text does, unless it lies that near the middle of two floats. */
static inline bool round_to_float(double value, bool is_negative, float *out)
{
    const uint64_t middle = 1U << 28, margin = 1U << 17; /* a float drops the last 29 bits of a double */
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    bits |= (uint64_t)is_negative << 63;
    memcpy(&value, &bits, sizeof bits);
    *out = (float)value;
    return ((bits + margin - middle) & (2 * middle - 1)) > 2 * margin;
}

/* Whether a plain decimal and a comma are next. */
static inline bool read_plain_decimal(const char *at, float *out)
{
    bool is_negative = *at == '-';
    const char *first = at + is_negative;
    uint32_t whole = (uint32_t)(*first - '0');
    if (whole > 9)
        return false;
    for (at = first + 1; *at != '.' && (uint32_t)(*at - '0') <= 9; at++) {
        if (*first == '0' || at - first == WHOLE_DIGITS)
            return false;
        whole = whole * 10 + (uint32_t)(*at - '0');
    }
    double value = whole;
    if (*at == '.')
        at = read_fraction(at + 1, &value);
    return at && *at == ',' && round_to_float(value, is_negative, out);
}

size_t bd_json_f32_run(bd_json *json, float *out, size_t most)
{
    const char *at = json->at, *end = json->end;
    size_t count = 0;
    while (count < most && end - at >= LONGEST_NUMBER) {
        if (bd_json_is_space(*at)) {
            at++;
            continue;
        }
        /* Finding the comma separately lets the CPU start on the next number before this one ends. */
        size_t size = find_comma(at);
        if (at[size] != ',' || !read_plain_decimal(at, &out[count]))
            break;
        at += size + 1;
        count++;
    }
    json->at += at - json->at;
    return count;
}
