/* src/core/simd/rare_functions.h: as functions.h, for those that no layer has as its activation. */
#pragma once

#include "core/simd/functions.h"

VEC_INLINE vec vec_expm1(vec x)
{
    vec rounded;
    vec fraction = vec_exp_split(vec_clamp(x, vec_set(-20), vec_set(89)), &rounded);
    vec half_power = vec_scale(vec_set(0.5F), rounded); /* the whole one could overflow */
    return vec_select(vec_abs(x) >= 0x1p-25F, vec_fma(half_power, fraction, half_power - 0.5F) * 2.0F, x);
}

/* The second term corrects for the digits of x that 1 + x lost. */
VEC_INLINE vec vec_log1p(vec x)
{
    vec sum = x + 1.0F, lost = (x - (sum - 1.0F)) / sum;
    return vec_select(sum == 1.0F, x, vec_log(sum) + vec_zero_where(vec_is_nan(lost), lost));
}

VEC_INLINE vec vec_tan(vec x)
{
    return vec_sin(x) / vec_cos(x);
}

/* `quarters` * pi / 2 + x, with the digits of pi that a float lacks. */
VEC_INLINE vec vec_add_right_angles(float quarters, vec x)
{
    return (x + quarters * (float)(M_PI_2 - (float)M_PI_2)) + quarters * (float)M_PI_2;
}

VEC_INLINE vec vec_atan(vec x)
{
    vec size = vec_abs(x), r = vec_select(size > 1.0F, 1.0F / size, size), z = r * r;
    vec rest = VEC_POLYNOMIAL(z, 0.00292068766F, -0.0163679104F, 0.0432118326F, -0.0755221248F, 0.106660038F,
                              -0.142110556F, 0.199937731F, -0.333331525F);
    vec angle = vec_fma(rest * z, r, r);
    return vec_copy_sign(vec_select(size > 1.0F, vec_add_right_angles(1, -angle), angle), x);
}

/* asin(size) up to a half, and beyond that acos(size) / 2. */
VEC_INLINE vec vec_folded_asin(vec size)
{
    vec z = vec_select(size > 0.5F, (1.0F - size) * 0.5F, size * size);
    vec r = vec_select(size > 0.5F, vec_sqrt(z), size);
    vec rest = VEC_POLYNOMIAL(z, 0.0422185883F, 0.0241475888F, 0.0454770997F, 0.0749524161F, 0.166667536F);
    return vec_fma(rest * z, r, r);
}

VEC_INLINE vec vec_asin(vec x)
{
    vec angle = vec_folded_asin(vec_abs(x));
    return vec_copy_sign(vec_select(vec_abs(x) > 0.5F, vec_add_right_angles(1, -2.0F * angle), angle), x);
}

VEC_INLINE vec vec_acos(vec x)
{
    vec angle = vec_folded_asin(vec_abs(x));
    vec far = vec_select(x < 0.0F, vec_add_right_angles(2, -2.0F * angle), 2.0F * angle);
    return vec_select(vec_abs(x) > 0.5F, far, vec_add_right_angles(1, -vec_copy_sign(angle, x)));
}

/* e^size overflows before its half does, so from here on e^64 is split off. */
#define VEC_EXP_SPLIT_FROM 80.0F
#define VEC_HALF_EXP_64 3.11757454e27F

VEC_INLINE vec vec_sinh(vec x)
{
    vec size = vec_abs(x);
    ivec is_large = size > VEC_EXP_SPLIT_FROM;
    vec grown = vec_expm1(vec_select(is_large, size - 64.0F, size));
    vec half =
        vec_select(is_large, (grown + 1.0F) * VEC_HALF_EXP_64, 0.5F * (grown + grown / (grown + 1.0F)));
    return vec_copy_sign(half, x);
}

VEC_INLINE vec vec_cosh(vec x)
{
    vec size = vec_abs(x);
    ivec is_large = size > VEC_EXP_SPLIT_FROM;
    vec power = vec_exp(vec_select(is_large, size - 64.0F, size));
    return vec_select(is_large, power * VEC_HALF_EXP_64, 0.5F * power + 0.5F / power);
}

/* log(1 + near), or log(2 size) where the square of the size leaves no room for a 1. */
VEC_INLINE vec vec_area(vec size, vec near)
{
    ivec is_large = size > 0x1p30F;
    return vec_log1p(vec_select(is_large, size, near)) + vec_zero_where(~is_large, vec_set((float)M_LN2));
}

VEC_INLINE vec vec_asinh(vec x)
{
    vec size = vec_abs(x);
    return vec_copy_sign(vec_area(size, size + x * x / (1.0F + vec_sqrt(vec_fma(x, x, vec_set(1))))), x);
}

VEC_INLINE vec vec_acosh(vec x)
{
    vec above = x - 1.0F;
    return vec_select(x < 1.0F, vec_set(NAN),
                      vec_area(x, above + vec_sqrt(vec_fma(above, above, above + above))));
}

VEC_INLINE vec vec_atanh(vec x)
{
    vec size = vec_abs(x);
    vec area = vec_copy_sign(0.5F * vec_log1p((size + size) / (1.0F - size)), x);
    return vec_select(size > 1.0F, vec_set(NAN), area);
}

/* x tanh(log(1 + e^x)), as a quotient of powers of e^x. */
VEC_INLINE vec vec_mish(vec x)
{
    vec power = vec_exp(vec_min(vec_set(20), x)), above = power * (power + 2.0F);
    return x * (above / (above + 2.0F));
}

/* x^y for a positive normal x and a finite y. In doubles, so that a power that a float can hold is exact. */
VEC_INLINE vec vec_positive_pow(vec x, vec y)
{
    typedef double doubles __attribute__((vector_size(2 * sizeof(vec))));
    typedef uint64_t double_bits __attribute__((vector_size(sizeof(doubles))));
    ivec exponent = (ivec)((uvec)x - (uvec)vec_set((float)M_SQRT1_2)) >> 23;
    doubles m = __builtin_convertvector((vec)((uvec)x - ((uvec)exponent << 23)), doubles);
    doubles s = (m - 1) / (m + 1), z = s * s, zz = z * z;
    doubles series = 1 + z * (1.0 / 3) +
                     zz * (1.0 / 5 + z * (1.0 / 7) + zz * (1.0 / 9 + z * (1.0 / 11) + zz * (1.0 / 13)));
    doubles log2 = __builtin_convertvector(exponent, doubles) + s * (2 * M_LOG2E) * series;
    doubles t = log2 * __builtin_convertvector(y, doubles), rounded = t + 0x1.8p52;
    doubles r = (t - (rounded - 0x1.8p52)) * M_LN2, rr = r * r;
    doubles high = 1.0 / 24 + r * (1.0 / 120) + rr * (1.0 / 720 + r * (1.0 / 5040) + rr * (1.0 / 40320));
    doubles fraction = 1 + r + rr * (0.5 + r * (1.0 / 6) + rr * high);
    vec power = __builtin_convertvector((doubles)((double_bits)fraction + ((double_bits)rounded << 52)), vec);
    vec rough = __builtin_convertvector(t, vec);
    return vec_select(rough > 200.0F, vec_set(INFINITY), vec_zero_where(rough < -200.0F, power));
}

__attribute__((noinline, unused)) static vec vec_any_pow(vec x, vec y)
{
    ivec is_root = (y == 0.5F) & (x > 0.0F), is_simple = is_root | (y == -1.0F);
    vec simple = vec_any(is_simple) ? vec_select(is_root, vec_sqrt(x), 1.0F / x) : x;
    if (!vec_any(~is_simple))
        return simple;
    vec size = vec_abs(x), half = y * 0.5F;
    ivec is_whole = vec_round(y) == y, is_odd = is_whole & (vec_round(half) != half);
    vec power = vec_select(x == 0.0F, vec_zero_where(y > 0.0F, vec_set(INFINITY)), vec_positive_pow(size, y));
    power =
        vec_select((x < 0.0F) & ~is_whole, vec_set(NAN), vec_select(is_odd, vec_copy_sign(power, x), power));
    ivec is_usual =
        (((size >= FLT_MIN) & (size <= FLT_MAX)) | ((x == 0.0F) & (y != 0.0F))) & (vec_abs(y) <= FLT_MAX);
    if (vec_any(~is_usual))
        for (int lane = 0; lane < VEC_LANES; lane++)
            if (!is_usual[lane])
                power[lane] = powf(x[lane], y[lane]);
    return vec_select(is_simple, simple, power);
}

/* Models square and cube. The choice is each lane's own, so it does not depend on broadcasting. */
VEC_INLINE vec vec_pow(vec x, vec y)
{
    vec power = x * x * vec_select(y == 2.0F, vec_set(1), x);
    ivec is_other = (y != 2.0F) & (y != 3.0F);
    return vec_any(is_other) ? vec_select(is_other, vec_any_pow(x, y), power) : power;
}
