/* The numbers of reader.h, one at a time. */
#include "base/float_text.h"
#include "base/json/floats.h"
#include "base/util.h"

enum {
    EXACT_DIGITS = 19, /* so many always fit 64 bits */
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

/* Appends a run of digits to *digits, which may wrap. */
static inline char *scan_digits(char *at, const char *end, uint64_t *digits)
{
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
    const char *end = json->end;
    char *first = json->at + number->is_negative, *at = scan_digits(first, end, &number->digits);
    if (at == first || (at - first > 1 && *first == '0'))
        return false;
    number->digit_count = at - first;
    if (at < end && *at == '.') {
        first = at + 1;
        at = scan_digits(first, end, &number->digits);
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

/* The general parser takes more than JSON allows, but only in these places, so the digits are read once. */
static bool begins_as_json(const char *at, const char *end)
{
    at += at < end && *at == '-';
    if (!is_digit(at, end) || (*at == '0' && is_digit(at + 1, end)))
        return false;
    while (is_digit(at, end))
        at++;
    return at == end || *at != '.' || is_digit(at + 1, end);
}

/* `end` is where the general parser stopped, which is before an 'e' that has no digits. */
static bool move_past(bd_json *json, const char *end)
{
    if (!end || (end < json->end && (*end | 0x20) == 'e'))
        return false;
    json->at += end - json->at;
    return true;
}

bool bd_json_f32(bd_json *json, float *out)
{
    bd_json_peek(json);
    return bd_json_plain_f32(json, out) ||
           (begins_as_json(json->at, json->end) && move_past(json, bd_parse_f32(json->at, json->end, out)));
}

bool bd_json_f64(bd_json *json, double *out)
{
    bd_json_peek(json);
    return begins_as_json(json->at, json->end) && move_past(json, bd_parse_f64(json->at, json->end, out));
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
