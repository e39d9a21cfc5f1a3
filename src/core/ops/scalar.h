/* src/core/ops/scalar.h: the primitives of functions.h for one number at a time, in C and in CUDA. */
#pragma once

#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>

#include "core/ops/types.h"

/* A primitive's floats are doubles in C, and of its arguments' type in a GPU's kernels. */
#ifdef __cplusplus
#define ND_REAL_INLINE template <class nd_real> ND_INLINE
#else
#define ND_REAL_INLINE ND_INLINE
typedef double nd_real;
#endif

#define F(name) scalar_##name

#define scalar_set(value) ((nd_real)(value))
#define scalar_lowest scalar_set(sizeof(nd_real) == sizeof(float) ? -FLT_MAX : -DBL_MAX)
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

ND_REAL_INLINE nd_real scalar_min_nan(nd_real a, nd_real b)
{
    return a < b || isnan(a) ? a : b;
}

ND_REAL_INLINE nd_real scalar_max_nan(nd_real a, nd_real b)
{
    return a > b || isnan(a) ? a : b;
}

ND_REAL_INLINE nd_real scalar_clamp(nd_real x, nd_real low, nd_real high)
{
    nd_real raised = low > x ? low : x;
    return high < raised ? high : raised;
}

ND_REAL_INLINE nd_real scalar_relu(nd_real x)
{
    return x < 0 ? 0 : x;
}

ND_REAL_INLINE nd_real scalar_sigmoid(nd_real x)
{
    nd_real small = exp(-fabs(x));
    return (x < 0 ? small : 1) / (small + 1);
}

/* x sigmoid(gate), which at x = -infinity is its limit. */
ND_REAL_INLINE nd_real scalar_gated(nd_real x, nd_real gate)
{
    return scalar_max_nan(x, scalar_lowest) * scalar_sigmoid(gate);
}

ND_REAL_INLINE nd_real scalar_gelu(nd_real x)
{
    return scalar_max_nan(x, scalar_lowest) * (erfc(-x * scalar_set(M_SQRT1_2)) / 2);
}

ND_REAL_INLINE nd_real scalar_gelu_tanh(nd_real x)
{
    return scalar_gated(x, scalar_set(M_2_SQRTPI * M_SQRT2) * x * (1 + scalar_set(0.044715) * x * x));
}

ND_REAL_INLINE nd_real scalar_mish(nd_real x)
{
    return x * tanh(scalar_relu(x) + log1p(exp(-fabs(x))));
}

/* As fmod, which takes a bit at a time. If both are float32's numbers, a modest quotient leaves an exact
 * rest. */
ND_INLINE double scalar_fmod(double x, double y)
{
    double quotient = x / y;
    if (fabs(quotient) < 0x1p26 && fabs(y) <= FLT_MAX && (float)x == x && (float)y == y)
        return copysign(x - (double)(int32_t)quotient * y, x);
    return fmod(x, y);
}

ND_REAL_INLINE nd_real scalar_mod(nd_real x, nd_real y)
{
    nd_real rest = scalar_fmod(x, y);
    if (rest == 0)
        return copysign(scalar_set(0), y);
    return (rest < 0) != (y < 0) ? rest + y : rest;
}

ND_INLINE bool integer_less(uint64_t x, uint64_t y, bool is_signed)
{
    return is_signed ? (int64_t)x < (int64_t)y : x < y;
}

ND_INLINE uint64_t integer_divide(uint64_t x, uint64_t y, bool is_signed)
{
    if (y == 0)
        return 0;
    if ((x | y) <= UINT32_MAX) /* several times as fast on many CPUs */
        return (uint32_t)x / (uint32_t)y;
    if (!is_signed)
        return x / y;
    return y == UINT64_MAX ? -x : (uint64_t)((int64_t)x / (int64_t)y); /* INT64_MIN / -1 would trap */
}

ND_INLINE uint64_t integer_remainder(uint64_t x, uint64_t y, bool is_signed)
{
    return y == 0 ? 0 : x - integer_divide(x, y, is_signed) * y;
}

ND_INLINE uint64_t integer_mod(uint64_t x, uint64_t y, bool is_signed)
{
    uint64_t rest = integer_remainder(x, y, is_signed);
    return rest != 0 && integer_less(rest ^ y, 0, is_signed) ? rest + y : rest;
}

/* A negative power truncates to 0, but for that of 1 or -1. */
ND_INLINE uint64_t integer_power(uint64_t x, uint64_t y, bool is_signed)
{
    if (integer_less(y, 0, is_signed) && x != 1 && x != UINT64_MAX)
        return 0;
    uint64_t result = 1;
    for (; y; y >>= 1, x *= x)
        result *= y & 1 ? x : 1;
    return result;
}

ND_INLINE uint64_t integer_shift_right(uint64_t x, uint64_t y, bool is_signed)
{
    uint64_t sign = integer_less(x, 0, is_signed) ? UINT64_MAX : 0;
    return sign ^ (y < 64 ? (x ^ sign) >> y : 0);
}
