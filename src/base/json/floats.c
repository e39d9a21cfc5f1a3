/* The fast reader for floats, where most of a JSON request's time goes. The first 16 digits of a number
 * settle all but one float in two thousand, so the others are only checked. The lengths and signs of numbers
 * vary at random, and a branch on them would cost more than all the rest. */
#include "base/json/floats.h"

#include <float.h>
#include <math.h>

#include "base/util.h"

#if defined(__SSE2__)
#include <emmintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

enum {
    WHOLE_DIGITS = 9,
    PLACES = BD_FLOAT_PLACES,
    WINDOW = BD_FLOAT_WINDOW,
    MOST_EXPONENT = 39,
    LEAST_SHORT_RUN = 8, /* after so many numbers below 10, the next are likely to be so too */
    LONGEST_NUMBER = 2 + WHOLE_DIGITS + WINDOW + sizeof "e-39,", /* what one look may read */
};

const int8_t bd_digit_masks[WINDOW + PLACES] = {[0 ... WINDOW - 1] = 0xf};

/* find_commas and find_others have a bit for each comma, or each byte that is no digit in at[0..WINDOW).
 * read_places gives the first PLACES of `count` digits as an integer, with zeros for those that are missing.
 */
#if defined(__SSE2__)
static inline __m128i load(const void *at)
{
    return _mm_loadu_si128(at);
}

static inline uint64_t top_bits(__m128i first, __m128i second)
{
    return (unsigned)_mm_movemask_epi8(first) | (unsigned)_mm_movemask_epi8(second) << PLACES;
}

static inline uint64_t find_commas(const char *at)
{
    __m128i comma = _mm_set1_epi8(',');
    return top_bits(_mm_cmpeq_epi8(load(at), comma), _mm_cmpeq_epi8(load(at + PLACES), comma));
}

static inline uint64_t find_others(const char *at)
{
    __m128i zero = _mm_set1_epi8('0'), bias = _mm_set1_epi8(0x7f - 9);
    return top_bits(_mm_adds_epu8(load(at) ^ zero, bias), _mm_adds_epu8(load(at + PLACES) ^ zero, bias));
}

static inline int64_t read_places(const char *at, size_t count)
{
    __m128i digits = load(at) & load(bd_digit_masks + WINDOW - count), weights = _mm_set1_epi16(10 << 8 | 1);
    __asm__("" : "+x"(weights)); /* or GCC makes five instructions of the product */
    __m128i twos = _mm_srli_epi16(_mm_mullo_epi16(digits, weights), 8);
    __m128i fours = _mm_madd_epi16(twos, _mm_set1_epi32(1 << 16 | 100));
    __m128i eights = _mm_madd_epi16(_mm_packs_epi32(fours, fours), _mm_set1_epi32(1 << 16 | 10000));
    uint64_t halves = (uint64_t)eights[0];
    return (int64_t)((halves & UINT32_MAX) * 100000000 + (halves >> 32));
}
#elif defined(__aarch64__)
static inline uint8x16_t load(const void *at)
{
    return vld1q_u8(at);
}

static inline uint64_t top_bits(uint8x16_t first, uint8x16_t second)
{
    uint8x16_t weights = (uint8x16_t)vdupq_n_u64(0x8040201008040201);
    uint8x16_t sums = vpaddq_u8(first & weights, second & weights);
    sums = vpaddq_u8(sums, sums);
    return ((uint32x4_t)vpaddq_u8(sums, sums))[0];
}

static inline uint64_t find_commas(const char *at)
{
    return top_bits((uint8x16_t)(load(at) == ','), (uint8x16_t)(load(at + PLACES) == ','));
}

static inline uint64_t find_others(const char *at)
{
    return top_bits((uint8x16_t)((load(at) ^ '0') > 9), (uint8x16_t)((load(at + PLACES) ^ '0') > 9));
}

static inline int64_t read_places(const char *at, size_t count)
{
    uint16x8_t twos = (uint16x8_t)(load(at) & load(bd_digit_masks + WINDOW - count)) * (10 << 8 | 1) >> 8;
    uint64x2_t fours = (uint64x2_t)((uint32x4_t)twos * (100 << 16 | 1) >> 16);
    uint64x2_t eights = vmlal_n_u32(fours >> 32, vmovn_u64(fours), 10000);
    return (int64_t)(eights[0] * 100000000 + eights[1]);
}
#else
static inline uint64_t find_commas(const char *at)
{
    const char *comma = memchr(at, ',', WINDOW);
    return comma ? UINT64_C(1) << (comma - at) : 0;
}

static inline uint64_t find_others(const char *at)
{
    uint64_t others = 0;
    for (size_t i = 0; i < WINDOW; i++)
        others |= (uint64_t)((unsigned)(at[i] - '0') > 9) << i;
    return others;
}

static inline int64_t read_places(const char *at, size_t count)
{
    int64_t places = 0;
    for (size_t i = 0; i < PLACES; i++)
        places = places * 10 + (at[i] & bd_digit_masks[WINDOW - count + i]);
    return places;
}
#endif

static inline size_t first_bit(uint64_t bits)
{
    return (unsigned)__builtin_ctzll(bits);
}

#define TEN_POWERS(prefix)                                                                                   \
    prefix##0, prefix##1, prefix##2, prefix##3, prefix##4, prefix##5, prefix##6, prefix##7, prefix##8,       \
        prefix##9
static const double powers[2][MOST_EXPONENT + 1] = {
    {TEN_POWERS(1e0), TEN_POWERS(1e1), TEN_POWERS(1e2), TEN_POWERS(1e3)},
    {TEN_POWERS(1e-0), TEN_POWERS(1e-1), TEN_POWERS(1e-2), TEN_POWERS(1e-3)},
};

/* Of read_places, for each sign. */
static const double units[] = {1e-16, -1e-16};

/* For each count of digits, the least that read_places must give. With less, those left out could matter. */
static const int64_t least_places[WINDOW + 1] = {[PLACES + 1 ... WINDOW] = 100000000000};

/* `at` is past the 'e'. Returns where two digits at most end, or NULL unless the result is a normal float. */
static inline const char *apply_exponent(const char *at, double *value)
{
    bool is_negative = *at == '-';
    at += is_negative | (*at == '+');
    unsigned exponent = (unsigned)(*at++ - '0');
    if (exponent > 9)
        return NULL;
    if ((unsigned)(*at - '0') <= 9)
        exponent = exponent * 10 + (unsigned)(*at++ - '0');
    if (exponent > MOST_EXPONENT)
        return NULL;
    *value *= powers[is_negative][exponent];
    return fabs(*value) >= 2 * FLT_MIN && fabs(*value) < FLT_MAX ? at : NULL;
}

/* `value` is off by about 1e-11 of itself at most, which is under 2^17 in its last place. So it rounds to the
 * same float as the text does, unless it lies that near the middle of two floats. */
static inline bool round_to_float(double value, float *out)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    *out = (float)value;
    return ((bits + BD_TIE_MARGIN - BD_TIE) & (2 * BD_TIE - 1)) > UINT64_C(2) * BD_TIE_MARGIN;
}

/* Both return where they stopped, or NULL. That is the number's end only if no digit stands there. */

/* For one digit, a point and a fraction, which most numbers are. The search for the end starts where the sign
 * does not matter, so that the next number need not wait for it. */
static inline const char *read_short_form(const char *at, double *value)
{
    size_t sign = *at == '-';
    const unsigned char *first = (const unsigned char *)at + sign;
    int64_t whole = (unsigned)(first[0] | first[1] << 8) - ('0' | '.' << 8);
    if (whole > 9 || (unsigned)(first[2] - '0') > 9)
        return NULL;
    size_t rest = first_bit(find_others(at + 3) | UINT64_C(1) << (WINDOW - 1)), count = rest + 1 - sign;
    int64_t places = whole * 10000000000000000 + read_places((const char *)first + 2, count);
    *value = (double)places * units[sign];
    return places < least_places[count] ? NULL : at + 3 + rest;
}

static inline __attribute__((always_inline)) const char *read_any_form(const char *at, float *out)
{
    size_t sign = *at == '-';
    const char *first = at + sign;
    int64_t whole = (unsigned)(*first - '0');
    if (whole > 9)
        return NULL;
    for (at = first + 1; (unsigned)(*at - '0') <= 9; at++) {
        if (*first == '0' || at - first == WHOLE_DIGITS)
            return NULL;
        whole = whole * 10 + (*at - '0');
    }
    double value = (double)whole;
    if (*at == '.') {
        size_t count = first_bit(find_others(++at) | UINT64_C(1) << WINDOW);
        value += (double)read_places(at, count) * units[0];
        if (count == 0 || (value < 1e-5 && count > PLACES))
            return NULL;
        at += count;
    }
    value = copysign(value, units[sign]);
    if ((*at | 0x20) == 'e')
        at = apply_exponent(at + 1, &value);
    return at && round_to_float(value, out) ? at : NULL;
}

bool bd_json_plain_f32(bd_json *json, float *out)
{
    const char *end = json->end - json->at >= LONGEST_NUMBER ? read_any_form(json->at, out) : NULL;
    if (!end || (unsigned)(*end - '0') <= 9)
        return false;
    json->at += end - json->at;
    return true;
}

/* Reads numbers of the short form that have commas behind them, and moves *out on. Returns where it stopped.
 */
static __attribute__((noinline)) const char *read_short_run(const char *at, const char *last, float **out,
                                                            const float *out_end)
{
    float *next = *out;
    for (; next < out_end && at < last; next++) {
        double value;
        const char *end = read_short_form(at, &value);
        if (!end || *end != ',' || !round_to_float(value, next))
            break;
        at = end + 1;
        if (*at == ' ') {
            __asm__(""); /* as a branch it is predicted, and the next number does not wait for it */
            at++;
        }
    }
    *out = next;
    return at;
}

size_t bd_json_f32_run(bd_json *json, float *out, size_t most)
{
    if (json->end - json->at <= LONGEST_NUMBER)
        return 0;
    const char *at = json->at, *last = json->end - LONGEST_NUMBER;
    size_t count = 0;
    for (size_t short_count = 0; count < most && at < last;) {
        if (bd_json_is_space(*at)) {
            at++;
            continue;
        }
        /* Finding the comma separately lets the CPU start on the next number before this one ends. */
        size_t size = first_bit(find_commas(at) | UINT64_C(1) << WINDOW);
        if (at[size] != ',' || read_any_form(at, &out[count]) != at + size)
            break;
        short_count = (short_count + 1) * (fabsf(out[count]) < 10);
        count++;
        at += size + 1;
        if (short_count == LEAST_SHORT_RUN) {
            float *next = out + count;
            at = read_short_run(at + (*at == ' '), last, &next, out + BD_MIN(most, count + LEAST_SHORT_RUN));
            if ((size_t)(next - out) == count + LEAST_SHORT_RUN) {
                next += bd_json_wide_run(&at, last, next, most - count - LEAST_SHORT_RUN);
                at = read_short_run(at, last, &next, out + most);
            }
            count = (size_t)(next - out);
            short_count = 0;
        }
    }
    json->at += at - json->at;
    return count;
}
