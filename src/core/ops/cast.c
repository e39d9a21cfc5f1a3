#include "core/ops/cast.h"

#include <math.h>
#include <string.h>

#include "base/util.h"
#include "core/ops/types.h"

/* A 16-bit float is a sign, an exponent, and a fraction of this many bits. */
enum {
    F16_FRACTION = 10,
    BF16_FRACTION = 7,
};

static inline float float_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline float from_f16(uint16_t half)
{
    uint32_t magnitude = half & 0x7fffU;
    float value = magnitude < 0x400U    ? (float)magnitude * 0x1p-24F
                  : magnitude < 0x7c00U ? float_from_bits((magnitude << 13) + ((127U - 15U) << 23))
                                        : float_from_bits((magnitude << 13) | 0x7f800000U);
    return half & 0x8000U ? -value : value;
}

/* Rounds once, to nearest even. */
static uint16_t to_16_bits(double value, int fraction_bits)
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

static inline uint64_t truncate_float(double value, bool is_u64)
{
    if (fabs(value) < 0x1p63)
        return (uint64_t)(int64_t)value;
    if (value > 0)
        return !is_u64 ? INT64_MAX : value < 0x1p64 ? (uint64_t)value : UINT64_MAX;
    return isnan(value) ? 0 : (uint64_t)INT64_MIN;
}

#define READ_PLAIN(x) (x)
#define READ_F16(x) from_f16(x)
#define READ_BF16(x) float_from_bits((uint32_t)(x) << 16)

#define IS_FLOAT(x) _Generic((x), float : true, double : true, default : false)
#define WRITE_BOOL(to, x) ((x) != 0)
#define WRITE_INTEGER(to, x) (IS_FLOAT(x) ? truncate_float((double)(x), (to) == ND_U64) : (uint64_t)(x))
#define WRITE_FLOAT(to, x) (x)
#define WRITE_F16(to, x) to_16_bits((double)(x), F16_FRACTION)
#define WRITE_BF16(to, x) to_16_bits((double)(x), BF16_FRACTION)

/* clang-format off */
#define EACH_TARGET(X, ...)                                                                                  \
    X(BOOL, uint8_t, WRITE_BOOL, __VA_ARGS__)                                                                \
    ND_EACH_INTEGER(X, WRITE_INTEGER, __VA_ARGS__)                                                           \
    ND_EACH_FLOAT(X, WRITE_FLOAT, __VA_ARGS__)                                                               \
    X(F16, uint16_t, WRITE_F16, __VA_ARGS__)                                                                 \
    X(BF16, uint16_t, WRITE_BF16, __VA_ARGS__)

/* Spelled out, since a macro cannot expand within itself. */
#define EACH_SOURCE(X)                                                                                       \
    X(U8, uint8_t, READ_PLAIN) X(U16, uint16_t, READ_PLAIN) X(U32, uint32_t, READ_PLAIN)                     \
    X(U64, uint64_t, READ_PLAIN) X(I8, int8_t, READ_PLAIN) X(I16, int16_t, READ_PLAIN)                       \
    X(I32, int32_t, READ_PLAIN) X(I64, int64_t, READ_PLAIN) X(F32, float, READ_PLAIN)                        \
    X(F64, double, READ_PLAIN) X(F16, uint16_t, READ_F16) X(BF16, uint16_t, READ_BF16)

#define DEFINE_CAST(to, to_type, write, from, from_type, read)                                               \
    ND_KERNEL(cast_##from##_to_##to, ND_AT(to_type, 0) = (to_type)write(ND_##to, read(ND_AT(from_type, 1))))
#define DEFINE_CASTS_FROM(...) EACH_TARGET(DEFINE_CAST, __VA_ARGS__)
EACH_SOURCE(DEFINE_CASTS_FROM) // NOLINT(bugprone-signed-char-misuse,cert-str34-c)

#define LIST_CAST(to, to_type, write, from) [ND_##to] = cast_##from##_to_##to,
#define LIST_CASTS_FROM(from, from_type, read) [ND_##from] = {EACH_TARGET(LIST_CAST, from)},
nd_kernel *const nd_cast_kernels[ND_DTYPE_COUNT][ND_DTYPE_COUNT] = {
    [ND_BOOL] = {EACH_TARGET(LIST_CAST, U8)},
    EACH_SOURCE(LIST_CASTS_FROM)
};
/* clang-format on */
