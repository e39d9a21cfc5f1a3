/* src/core/ops/convert.h: the conversions of nd_cast that C does not have, in C and in CUDA. */
#pragma once

#include <math.h>
#include <string.h>

#include "base/util.h"
#include "core/ops/types.h"

/* A 16-bit float is a sign, an exponent, and a fraction of this many bits. */
enum {
    F16_FRACTION = 10,
    BF16_FRACTION = 7,
};

ND_INLINE float float_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* With masks for choices: weights' signs would defeat a branch, and the compiler can use vectors. */
ND_INLINE float from_f16(uint16_t half)
{
    uint32_t magnitude = half & 0x7fffU, subnormal;
    float scaled = (float)(int32_t)magnitude * 0x1p-24F;
    memcpy(&subnormal, &scaled, sizeof subnormal);
    uint32_t is_subnormal = -(uint32_t)(magnitude < 0x400U), is_special = -(uint32_t)(magnitude >= 0x7c00U);
    uint32_t normal = ((magnitude << 13) + ((127U - 15U) << 23)) | (is_special & 0x7f800000U);
    return float_from_bits((half & 0x8000U) << 16 | (subnormal & is_subnormal) | (normal & ~is_subnormal));
}

ND_INLINE float from_bf16(uint16_t half)
{
    return float_from_bits((uint32_t)half << 16);
}

/* Rounds once, to nearest even. */
ND_INLINE uint16_t to_16_bits(double value, int fraction_bits)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    uint64_t sign = bits >> 48 & 0x8000U, infinity = 0x7fffU >> fraction_bits << fraction_bits;
    if (isnan(value))
        return (uint16_t)(sign | infinity | 1U << (fraction_bits - 1));
    int bias = (int)(infinity >> (fraction_bits + 1));
    int exponent = (int)(bits >> 52 & 0x7ffU) - 1023 + bias;
    int dropped = 52 - fraction_bits + BD_MAX(1 - exponent, 0); /* more for a subnormal result */
    if (dropped > 53)
        return (uint16_t)sign;
    uint64_t digits = (bits & ((1ULL << 52) - 1)) | 1ULL << 52;
    uint64_t rounded = (digits + (1ULL << (dropped - 1)) - 1 + (digits >> dropped & 1)) >> dropped;
    /* The leading digit adds 1 to the exponent, as does a carry out of the fraction. */
    uint64_t magnitude = ((uint64_t)BD_MAX(exponent - 1, 0) << fraction_bits) + rounded;
    return (uint16_t)(sign | BD_MIN(magnitude, infinity));
}

ND_INLINE uint64_t truncate_float(double value, bool is_u64)
{
    if (fabs(value) < 0x1p63)
        return (uint64_t)(int64_t)value;
    if (value > 0)
        return !is_u64 ? INT64_MAX : value < 0x1p64 ? (uint64_t)value : UINT64_MAX;
    return isnan(value) ? 0 : (uint64_t)INT64_MIN;
}
