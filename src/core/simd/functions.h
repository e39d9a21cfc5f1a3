/* src/core/simd/functions.h: elementary functions of vectors, good to a few units in the last place.
 * NaN gives NaN, and an infinity the function's limit. The polynomials are weighted minimax fits. */
#pragma once

#include <float.h>
#include <math.h>

#include "core/simd/simd.h"

/* Horner's rule, highest power first. */
#define VEC_POLYNOMIAL(x, ...)                                                                               \
    vec_horner((x), (const float[]){__VA_ARGS__}, sizeof((const float[]){__VA_ARGS__}) / sizeof(float))

VEC_INLINE vec vec_horner(vec x, const float *coefficients, size_t count)
{
    vec sum = vec_set(coefficients[0]);
    size_t i = 1;
    /* The small terms go in pairs, which halves the chain of operations that wait for each other. */
#pragma GCC unroll 8
    for (; i + 2 < count; i += 2)
        sum = vec_fma(sum, x * x, vec_fma(vec_set(coefficients[i]), x, vec_set(coefficients[i + 1])));
#pragma GCC unroll 2
    for (; i < count; i++)
        sum = vec_fma(sum, x, vec_set(coefficients[i]));
    return sum;
}

/* Adding this rounds a small float to an integer, which the low bits of the sum then hold. */
#define VEC_ROUNDER 0x1.8p23F

/* ln 2 in two parts; the first times an exponent is exact. */
#define VEC_LN2_HIGH 0x1.62ep-1F
#define VEC_LN2_LOW ((float)(M_LN2 - VEC_LN2_HIGH))

/* x * 2^n, where `rounded` is n + VEC_ROUNDER and the result is a normal number. */
VEC_INLINE vec vec_scale(vec x, vec rounded)
{
    return (vec)((uvec)x + ((uvec)rounded << 23));
}

/* Splits e^x into 2^n * (1 + the result), and leaves n + VEC_ROUNDER in *rounded. */
VEC_INLINE vec vec_exp_split(vec x, vec *rounded)
{
    *rounded = vec_fma(x, vec_set((float)M_LOG2E), vec_set(VEC_ROUNDER));
    vec n = *rounded - VEC_ROUNDER;
    vec r = vec_fma(n, vec_set(-VEC_LN2_LOW), vec_fma(n, vec_set(-VEC_LN2_HIGH), x));
    vec rest = VEC_POLYNOMIAL(r, 0.00139464845F, 0.0083666062F, 0.0416662805F, 0.166665435F, 0.5F);
    return vec_fma(rest, r * r, r);
}

/* A result too small to be a normal number is 0: subnormal ones would slow down what follows. */
VEC_INLINE vec vec_exp(vec x)
{
    vec rounded;
    vec fraction = vec_exp_split(x, &rounded) + 1.0F;
    vec normal = vec_zero_where(x < -87.3365F, vec_scale(fraction, rounded));
    return vec_select(x <= 88.72283F, normal, x + INFINITY);
}

VEC_INLINE vec vec_log(vec x)
{
    ivec tiny = x < FLT_MIN;
    uvec bits = (uvec)vec_select(tiny, x * 0x1p23F, x);
    /* x = m * 2^n with m between sqrt(1/2) and sqrt(2), and log m = 2 atanh((m - 1) / (m + 1)). */
    ivec exponent = (ivec)(bits - (uvec)vec_set((float)M_SQRT1_2)) >> 23;
    vec f = (vec)(bits - ((uvec)exponent << 23)) - 1.0F;
    vec n = vec_from_ints(exponent - (tiny & 23));
    vec s = f / (f + 2.0F);
    vec series = s * s * VEC_POLYNOMIAL(s * s, 2.0F / 9, 2.0F / 7, 2.0F / 5, 2.0F / 3);
    vec log_m = vec_fma(s, series - f, f); /* as 2s = f - sf */
    vec y = vec_fma(n, vec_set(VEC_LN2_HIGH), vec_fma(n, vec_set(VEC_LN2_LOW), log_m));
    y = vec_select(x > 0.0F, y, vec_select(x == 0.0F, vec_set(-INFINITY), vec_set(NAN)));
    return vec_select(x == INFINITY, x, y);
}

VEC_INLINE vec vec_tanh(vec x)
{
    vec rounded;
    vec fraction = vec_exp_split(vec_min(vec_set(10), vec_abs(x)) * 2.0F, &rounded);
    vec power = vec_scale(vec_set(1), rounded);
    vec exp_less_one = vec_fma(power, fraction, power - 1.0F);
    return vec_copy_sign(exp_less_one / (exp_less_one + 2.0F), x);
}

VEC_INLINE vec vec_sigmoid(vec x)
{
    vec small = vec_exp(-vec_abs(x));
    return vec_select(x < 0.0F, small, vec_set(1)) / (small + 1.0F);
}

/* Splits 2^x into 2^n times the result, and leaves n + VEC_ROUNDER in *rounded. */
VEC_INLINE vec vec_exp2_split(vec x, vec *rounded)
{
    *rounded = x + VEC_ROUNDER;
    vec r = x - (*rounded - VEC_ROUNDER);
    return VEC_POLYNOMIAL(r, 0.00132647494F, 0.00967152044F, 0.0555073358F, 0.240222424F, 0.693147004F, 1.0F);
}

/* The chance that a standard normal exceeds a, for a in [0, 6], to within 1e-7. */
VEC_INLINE vec vec_normal_tail(vec a)
{
    vec exponent = VEC_POLYNOMIAL(a, -1.43941941e-06F, 2.34654872e-05F, -0.00011506716F, -0.000295868114F,
                                  0.00725106848F, -0.0526095182F, -0.459177345F, -1.15110791F, -1.0F);
    vec rounded;
    vec fraction = vec_exp2_split(exponent, &rounded);
    return vec_scale(fraction, rounded);
}

VEC_INLINE vec vec_erf(vec x)
{
    vec near = x * VEC_POLYNOMIAL(x * x, 7.88905309e-05F, -0.000802082359F, 0.00518953381F, -0.0268544443F,
                                  0.112836003F, -0.37612626F, 1.12837911F);
    vec tail = vec_normal_tail(vec_min(vec_set(6), vec_abs(x) * (float)M_SQRT2));
    return vec_select(vec_abs(x) > 1.0F, vec_copy_sign(vec_fma(tail, vec_set(-2), vec_set(1)), x), near);
}

/* Below -1, where the result fades to 0, its error is under 2e-7 rather than relative. */
VEC_INLINE vec vec_gelu(vec x)
{
    vec a = vec_abs(x);
    return vec_relu(x) - (vec)((a < 6.0F) & (ivec)(a * vec_normal_tail(a)));
}

/* x * sigmoid(gate), for a gate that goes to -infinity with x. The divisor overflows to make that 0. */
VEC_INLINE vec vec_gated(vec x, vec gate)
{
    vec rounded;
    vec fraction = vec_exp2_split(vec_clamp(gate * (float)-M_LOG2E, vec_set(-64), vec_set(128)), &rounded);
    return vec_max(vec_set(-FLT_MAX), x) / (vec_scale(fraction, rounded) + 1.0F);
}

VEC_INLINE vec vec_gelu_tanh(vec x)
{
    const float factor = (float)(M_2_SQRTPI * M_SQRT2); /* twice sqrt(2 / pi) */
    return vec_gated(x, x * vec_fma(x * x, vec_set(factor * 0.044715F), vec_set(factor)));
}

/* sin(x + quarters * pi / 2), for `quarters` of 0 or 1. A lane that is too large to be reduced exactly is
 * left to the C library's `function`. */
VEC_INLINE vec vec_shifted_sine(vec x, float quarters, double (*function)(double))
{
    /* x = n * pi / 2 + r. The first three parts of pi / 2 are short enough for exact products. */
    vec rounded = vec_fma(x, vec_set((float)M_1_PI), vec_set(quarters / 2)) + VEC_ROUNDER;
    vec n = vec_fma(rounded - VEC_ROUNDER, vec_set(2), vec_set(-quarters));
    vec r = vec_fma(n, vec_set(-0x1.fb8p-12F), vec_fma(n, vec_set(-0x1.92p0F), x));
    r = vec_fma(n, vec_set(-0x1.0b4612p-34F), vec_fma(n, vec_set(0x1.5ep-23F), r));
    vec rest = VEC_POLYNOMIAL(r * r, -2.38654447e-08F, 2.752407e-06F, -0.000198408423F, 0.00833333097F,
                              -0.166666672F);
    vec y = vec_min(vec_set(1), vec_abs(vec_fma(rest * (r * r), r, r)));
    y = (vec)((uvec)vec_copy_sign(y, r) ^ ((uvec)rounded << 31));
    ivec is_far = vec_abs(x) > 8192.0F;
    if (__builtin_expect(vec_any(is_far), false))
        for (int lane = 0; lane < VEC_LANES; lane++)
            if (is_far[lane])
                y[lane] = (float)function(x[lane]);
    return y;
}

VEC_INLINE vec vec_sin(vec x)
{
    return vec_select(x == 0.0F, x, vec_shifted_sine(x, 0, sin));
}

VEC_INLINE vec vec_cos(vec x)
{
    return vec_shifted_sine(x, 1, cos);
}
