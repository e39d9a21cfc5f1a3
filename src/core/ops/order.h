/* src/core/ops/order.h: numbers of any type as keys that sort as they do. Private to core/ops. */
#pragma once

#include <math.h>
#include <string.h>

#include "core/array/array.h"

/* The 64-bit type that holds every value of `dtype`. */
static inline nd_dtype nd_widened(nd_dtype dtype)
{
    if (ND_TYPE(dtype) & ND_FLOATS)
        return ND_F64;
    return ND_TYPE(dtype) & ND_SIGNED ? ND_I64 : ND_U64;
}

/* Of an element of a dense array that is ND_F32 or widened. NaN is above every number. */
static inline uint64_t nd_sort_key(const nd_array *wide, int64_t at)
{
    const uint64_t sign = UINT64_C(1) << 63;
    if (!(ND_TYPE(wide->dtype) & ND_FLOATS))
        return ((const uint64_t *)wide->data)[at] ^ (wide->dtype == ND_I64 ? sign : 0);
    double value = wide->dtype == ND_F32 ? ((const float *)wide->data)[at] : ((const double *)wide->data)[at];
    value += 0.0; /* -0 ties with 0 */
    if (isnan(value))
        return UINT64_MAX;
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits ^ (-(bits >> 63) | sign); /* no branch on the sign, which would be mispredicted */
}

/* The same order, in 32 bits. */
static inline uint32_t nd_float_sort_key(float value)
{
    value += 0.0F;
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return (bits ^ (-(bits >> 31) | UINT32_C(1) << 31)) | -(uint32_t)(isnan(value) != 0);
}
