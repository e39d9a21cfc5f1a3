/* The numbers of json_reader.h. Most of a JSON request's time is spent here. */
#include "base/float_text.h"
#include "base/util.h"
#include "server/codec/json_reader.h"

enum {
    EXACT_DIGITS = 19, /* so many always fit 64 bits */
    LARGEST_POWER = 30,
};

/* Its value is digits * 10^exponent, if digit_count is at most EXACT_DIGITS. */
typedef struct decimal {
    bool is_negative;
    uint64_t digits;
    int64_t digit_count, exponent;
    char *end;
} decimal;

static inline bool is_digit(const char *at, const char *end)
{
    return at < end && (unsigned)(*at - '0') <= 9;
}

/* The number that eight digits spell, given as a little-endian word with '0' taken from each byte. */
static inline uint64_t join_eight_digits(uint64_t word)
{
    word = (word * 10 + (word >> 8)) & 0x00ff00ff00ff00ffU;
    word = (word * 100 + (word >> 16)) & 0x0000ffff0000ffffU;
    return (word * 10000 + (word >> 32)) & 0xffffffffU;
}

/* Appends a run of digits to *digits, which may wrap. It goes a word at a time, because the lengths of
 * fractions vary and a loop over their bytes ends on a mispredicted branch. */
static inline char *scan_fraction(char *at, const char *end, uint64_t *digits)
{
    static const uint32_t scales[] = {1, 10, 100, 1000, 10000, 100000, 1000000, 10000000};
    for (; end - at >= 8; at += 8) {
        uint64_t word;
        memcpy(&word, at, sizeof word);
        word ^= 0x3030303030303030U;
        uint64_t others = ((word + 0x7676767676767676U) | word) & 0x8080808080808080U;
        if (others) {
            int count = __builtin_ctzll(others) / 8;
            *digits = *digits * scales[count] + join_eight_digits(word << 8 << (56 - 8 * count));
            return at + count;
        }
        *digits = *digits * 100000000 + join_eight_digits(word);
    }
    for (; is_digit(at, end); at++)
        *digits = *digits * 10 + (uint64_t)(*at - '0');
    return at;
}

/* `at` is past the 'e'. NULL if no digit follows. */
static char *scan_exponent(char *at, const char *end, int64_t *exponent)
{
    bool is_negative = at < end && *at == '-';
    at += at < end && (*at == '-' || *at == '+');
    if (!is_digit(at, end))
        return NULL;
    int64_t value = 0;
    for (; is_digit(at, end); at++)
        value = BD_MIN(value * 10 + (*at - '0'), INT64_MAX / 100);
    *exponent += is_negative ? -value : value;
    return at;
}

/* Follows JSON's grammar, and does not move the cursor past the number. */
static inline __attribute__((always_inline)) bool scan(bd_json *json, decimal *number)
{
    *number = (decimal){.is_negative = bd_json_peek(json) == '-'};
    char *first = json->at + number->is_negative, *at = first;
    const char *end = json->end;
    for (; is_digit(at, end); at++)
        number->digits = number->digits * 10 + (uint64_t)(*at - '0');
    if (at == first || (at - first > 1 && *first == '0'))
        return false;
    number->digit_count = number->digits || at - first > 1 ? at - first : 0;
    if (at < end && *at == '.') {
        first = at + 1;
        at = scan_fraction(first, end, &number->digits);
        if (at == first)
            return false;
        number->digit_count += at - first;
        number->exponent = first - at;
    }
    number->end = at < end && (*at | 0x20) == 'e' ? scan_exponent(at + 1, end, &number->exponent) : at;
    return number->end != NULL;
}

bool bd_json_skip_number(bd_json *json)
{
    decimal number;
    if (!scan(json, &number))
        return false;
    json->at = number.end;
    return true;
}

/* A product in double is within three units in its last place of the true value. So it rounds to the
 * same float, unless it lies that near the middle of two floats: then this gives up. */
static inline bool round_quickly(const decimal *number, float *out)
{
    static const double powers[LARGEST_POWER + 1] = {1e0,   1e-1,  1e-2,  1e-3,  1e-4,  1e-5,  1e-6,  1e-7,
                                                     1e-8,  1e-9,  1e-10, 1e-11, 1e-12, 1e-13, 1e-14, 1e-15,
                                                     1e-16, 1e-17, 1e-18, 1e-19, 1e-20, 1e-21, 1e-22, 1e-23,
                                                     1e-24, 1e-25, 1e-26, 1e-27, 1e-28, 1e-29, 1e-30};
    const uint64_t middle = 1U << 28, margin = 8; /* a float drops the last 29 bits of a double */
    if (number->digit_count > EXACT_DIGITS || number->digits > INT64_MAX || number->exponent > 0 ||
        number->exponent < -LARGEST_POWER)
        return false;
    double value = (double)(int64_t)number->digits * powers[-number->exponent];
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    if (((bits + margin - middle) & (2 * middle - 1)) <= 2 * margin)
        return false;
    bits |= (uint64_t)number->is_negative << 63;
    memcpy(&value, &bits, sizeof bits);
    *out = (float)value;
    return true;
}

bool bd_json_f32(bd_json *json, float *out)
{
    decimal number;
    if (!scan(json, &number) || (!round_quickly(&number, out) && !bd_parse_f32(json->at, number.end, out)))
        return false;
    json->at = number.end;
    return true;
}

bool bd_json_f64(bd_json *json, double *out)
{
    decimal number;
    if (!scan(json, &number) || !bd_parse_f64(json->at, number.end, out))
        return false;
    json->at = number.end;
    return true;
}

/* Any spelling of a whole number, digit by digit: those behind the point must be zeros. */
static bool join_whole_number(const char *at, const decimal *number, uint64_t *out)
{
    const char *end = at;
    int64_t places = number->exponent; /* of digits before the point, once the exponent has moved it */
    for (; end < number->end && (*end | 0x20) != 'e'; end++)
        places += is_digit(end, number->end);
    *out = 0;
    for (; at < end; at++) {
        if (!is_digit(at, end))
            continue;
        if (places-- <= 0 ? *at != '0'
                          : !bd_checked_mul(*out, 10, out) || !bd_checked_add(*out, *at - '0', out))
            return false;
    }
    for (; places > 0 && *out; places--)
        if (!bd_checked_mul(*out, 10, out))
            return false;
    return true;
}

bool bd_json_integer(bd_json *json, bool *is_negative, uint64_t *magnitude)
{
    decimal number;
    if (!scan(json, &number))
        return false;
    *magnitude = number.digits;
    if ((number.digit_count > EXACT_DIGITS || number.exponent) &&
        !join_whole_number(json->at, &number, magnitude))
        return false;
    *is_negative = number.is_negative && *magnitude;
    json->at = number.end;
    return true;
}
