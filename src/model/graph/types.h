/* src/model/graph/types.h: element types as operators' attributes number them, which is ONNX's way. */
#pragma once

#include "core/array/shape.h"

/* The type that ONNX numbers `type`, as in Cast's `to`. One that we lack is refused by name. */
BD_MUST_USE bd_status bd_onnx_dtype(int64_t type, nd_dtype *out, bd_error *err);

/* As bd_onnx_dtype, but it also takes integers of 2 and 4 bits, as the bytes that hold them. *narrow_bits is
 * 0 for any other type. */
BD_MUST_USE bd_status bd_onnx_held_dtype(int64_t type, nd_dtype *out, int *narrow_bits, bd_error *err);

/* ONNX's number for a type. */
int64_t bd_onnx_type(nd_dtype dtype);

/* The type that a value of `dtype` has inside a graph. */
static inline nd_dtype bd_computed_dtype(nd_dtype dtype)
{
    return dtype == ND_F16 || dtype == ND_BF16 ? ND_F32 : dtype;
}
