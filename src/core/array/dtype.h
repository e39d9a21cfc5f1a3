/* src/core/array/dtype.h: element types. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/counted_string.h"

/* ND_F16 and ND_BF16 are for storage: they can be copied and cast, and nothing else. */
typedef enum nd_dtype {
    ND_BOOL, /* one byte, 0 or 1 */
    ND_U8,
    ND_U16,
    ND_U32,
    ND_U64,
    ND_I8,
    ND_I16,
    ND_I32,
    ND_I64,
    ND_F16,
    ND_BF16,
    ND_F32,
    ND_F64,
    ND_STRING,
    ND_DTYPE_COUNT,
} nd_dtype;

/* Sets of types. */
#define ND_TYPE(dtype) (1U << (dtype))
#define ND_FLOATS (ND_TYPE(ND_F32) | ND_TYPE(ND_F64))
#define ND_SIGNED (ND_TYPE(ND_I8) | ND_TYPE(ND_I16) | ND_TYPE(ND_I32) | ND_TYPE(ND_I64))
#define ND_UNSIGNED (ND_TYPE(ND_U8) | ND_TYPE(ND_U16) | ND_TYPE(ND_U32) | ND_TYPE(ND_U64))
#define ND_INTEGERS (ND_SIGNED | ND_UNSIGNED)
#define ND_NUMBERS (ND_FLOATS | ND_INTEGERS)
#define ND_ANY_TYPE (ND_TYPE(ND_DTYPE_COUNT) - 1)

static inline size_t nd_dtype_size(nd_dtype dtype)
{
    static const uint8_t sizes[ND_DTYPE_COUNT] = {1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8, sizeof(nd_string)};
    return sizes[dtype];
}

/* The name that users see: "FP32", "INT64", "BYTES" and so on, as in the Open Inference Protocol. */
const char *nd_dtype_name(nd_dtype dtype);
