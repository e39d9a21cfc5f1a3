/* src/core/ops/create.h: new arrays, where the context runs. Strings and the stacks that are joined lie on
 * the host. On BD_OK the caller owns *out; otherwise *out is untouched. */
#pragma once

#include "core/array/context.h"
#include "core/array/stack.h"

/* Dense and uninitialised. */
BD_MUST_USE bd_status nd_empty(nd_dtype dtype, const nd_shape *shape, nd_order order, nd_array *out,
                               nd_context *ctx);
BD_MUST_USE bd_status nd_zeros(nd_dtype dtype, const nd_shape *shape, nd_order order, nd_array *out,
                               nd_context *ctx);

/* An independent dense copy. The bytes of strings are copied too, into the same buffer; every
 * other op moves only the nd_string, and relies on the bytes outliving its result. */
BD_MUST_USE bd_status nd_dup(const nd_array *a, nd_order order, nd_array *out, nd_context *ctx);

/* `count` evenly spaced values, both ends included. */
BD_MUST_USE bd_status nd_linspace(nd_dtype dtype, double first, double last, int64_t count, nd_array *out,
                                  nd_context *ctx);

/* Copies count >= 1 arrays of one type, in order, from any views. A lone array that is dense, in c
 * order and has a buffer is shared instead. */
BD_MUST_USE bd_status nd_stack_join(const nd_array *const *arrays, size_t count, nd_stack *out,
                                    nd_context *ctx);
