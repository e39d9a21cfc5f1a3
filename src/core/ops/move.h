/* src/core/ops/move.h: what ops share for getting elements to and from their kernels. The profiler counts
 * none of it. Private to core. */
#pragma once

#include "core/ops/create.h"
#include "core/ops/loop.h"

nd_kernel *nd_copy_kernel(nd_dtype dtype);

/* As nd_cast, with no checks: x broadcasts to out, and they do not overlap. */
void nd_move(const nd_array *x, const nd_array *out, nd_stream *stream);

/* A dense c-order copy of a as `dtype`, which the caller releases. Strings keep pointing at a's bytes. */
BD_MUST_USE bd_status nd_scratch_copy(const nd_array *a, nd_dtype dtype, nd_array *out, nd_context *ctx);

/* As above, but if a is already such an array, *out borrows its elements. */
BD_MUST_USE bd_status nd_as_dense(const nd_array *a, nd_dtype dtype, nd_array *out, nd_context *ctx);

/* Room for one number as a rank-0 array. */
typedef struct nd_number {
    nd_array array;
    _Alignas(double) char bytes[sizeof(double)];
} nd_number;

/* Converts `value` to a type other than strings, and returns the array within *number. */
const nd_array *nd_number_as(nd_dtype dtype, double value, nd_number *number);

/* Whether writing out element by element could change x's elements before they are read. */
bool nd_clobbers(const nd_array *out, const nd_array *x);

/* Refuses an output that repeats its elements, as a broadcast view does. */
BD_MUST_USE bd_status nd_check_writable(const nd_array *out, bd_error *err);

/* Checks that name `op` in their message. */
BD_MUST_USE bd_status nd_check_dtype(const char *op, const nd_array *a, uint32_t dtypes, bd_error *err);
BD_MUST_USE bd_status nd_check_shape(const char *op, const nd_array *a, const nd_shape *shape, bd_error *err);
