/* tests/support/check.h: cmocka, with the checks that every test shares. */
#pragma once

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "base/status.h"

/* NaN is close to NaN alone, and an infinity to itself. cmocka's assert_float_equal lets NaN pass. */
static inline bool is_close(double got, double want, double tolerance)
{
    if (isnan(got) || isnan(want))
        return isnan(got) && isnan(want);
    return got == want || fabs(got - want) <= tolerance;
}

#define assert_close(got, want, tolerance)                                                                   \
    do {                                                                                                     \
        double got_ = (got), want_ = (want);                                                                 \
        if (!is_close(got_, want_, (tolerance)))                                                             \
            fail_msg("%s is %.9g, expected %.9g", #got, got_, want_);                                        \
    } while (0)

/* The call succeeds; if not, the failure shows the message that it left in the bd_error `err`. */
#define assert_ok(call, err)                                                                                 \
    do {                                                                                                     \
        if ((call) != BD_OK)                                                                                 \
            fail_msg("%s: %s", #call, (err).message);                                                        \
    } while (0)

/* The call fails with `expected` and a message that contains `text`. */
#define assert_fails(call, err, expected, text)                                                              \
    do {                                                                                                     \
        assert_int_equal((call), (expected));                                                                \
        if (!strstr((err).message, (text)))                                                                  \
            fail_msg("\"%s\" does not contain \"%s\"", (err).message, (text));                               \
    } while (0)

/* A seeded generator (splitmix64), so that a property test fails the same way every time. */
static inline uint64_t random_bits(uint64_t *seed)
{
    uint64_t z = (*seed += 0x9e3779b97f4a7c15U);
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9U;
    z = (z ^ (z >> 27)) * 0x94d049bb133111ebU;
    return z ^ (z >> 31);
}

/* Uniform in [low, high], both included. */
static inline int64_t random_int(uint64_t *seed, int64_t low, int64_t high)
{
    return low + (int64_t)(random_bits(seed) % (uint64_t)(high - low + 1));
}

/* Uniform in [low, high). */
static inline float random_float(uint64_t *seed, float low, float high)
{
    return low + (high - low) * (float)(random_bits(seed) >> 40) * 0x1p-24F;
}
