/* src/core/ops/scalar.h: the words of functions.h for one double or one integer at a time. */
#pragma once

#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>

#define F(name) scalar_##name

#define scalar_set(value) ((double)(value))
#define scalar_select(condition, a, b) ((condition) ? (a) : (b))
#define scalar_abs fabs
#define scalar_ceil ceil
#define scalar_floor floor
#define scalar_round nearbyint
#define scalar_sqrt sqrt
#define scalar_exp exp
#define scalar_expm1 expm1
#define scalar_log log
#define scalar_log1p log1p
#define scalar_erf erf
#define scalar_tanh tanh
#define scalar_pow pow

static inline double scalar_min_nan(double a, double b)
{
    return a < b || isnan(a) ? a : b;
}

static inline double scalar_max_nan(double a, double b)
{
    return a > b || isnan(a) ? a : b;
}

static inline double scalar_clamp(double x, double low, double high)
{
    double raised = low > x ? low : x;
    return high < raised ? high : raised;
}

static inline double scalar_relu(double x)
{
    return x < 0 ? 0 : x;
}

static inline double scalar_sigmoid(double x)
{
    double small = exp(-fabs(x));
    return (x < 0 ? small : 1) / (small + 1);
}

/* x sigmoid(gate), which at x = -infinity is its limit. */
static inline double scalar_gated(double x, double gate)
{
    return scalar_max_nan(x, -DBL_MAX) * scalar_sigmoid(gate);
}

static inline double scalar_gelu(double x)
{
    return scalar_max_nan(x, -DBL_MAX) * (erfc(-x * M_SQRT1_2) / 2);
}

static inline double scalar_gelu_tanh(double x)
{
    return scalar_gated(x, M_2_SQRTPI * M_SQRT2 * x * (1 + 0.044715 * x * x));
}

static inline double scalar_mod(double x, double y)
{
    double rest = fmod(x, y);
    if (rest == 0)
        return copysign(0, y);
    return (rest < 0) != (y < 0) ? rest + y : rest;
}

static inline bool integer_less(uint64_t x, uint64_t y, bool is_signed)
{
    return is_signed ? (int64_t)x < (int64_t)y : x < y;
}

static inline uint64_t integer_divide(uint64_t x, uint64_t y, bool is_signed)
{
    if (y == 0)
        return 0;
    if (!is_signed)
        return x / y;
    return y == UINT64_MAX ? -x : (uint64_t)((int64_t)x / (int64_t)y); /* INT64_MIN / -1 would trap */
}

static inline uint64_t integer_remainder(uint64_t x, uint64_t y, bool is_signed)
{
    return y == 0 ? 0 : x - integer_divide(x, y, is_signed) * y;
}

static inline uint64_t integer_mod(uint64_t x, uint64_t y, bool is_signed)
{
    uint64_t rest = integer_remainder(x, y, is_signed);
    return rest != 0 && integer_less(rest ^ y, 0, is_signed) ? rest + y : rest;
}

/* A negative power truncates to 0, but for that of 1 or -1. */
static inline uint64_t integer_power(uint64_t x, uint64_t y, bool is_signed)
{
    if (integer_less(y, 0, is_signed) && x != 1 && x != UINT64_MAX)
        return 0;
    uint64_t result = 1;
    for (; y; y >>= 1, x *= x)
        result *= y & 1 ? x : 1;
    return result;
}

static inline uint64_t integer_shift_right(uint64_t x, uint64_t y, bool is_signed)
{
    uint64_t sign = integer_less(x, 0, is_signed) ? UINT64_MAX : 0;
    return sign ^ (y < 64 ? (x ^ sign) >> y : 0);
}
