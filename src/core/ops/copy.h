/* src/core/ops/copy.h: moving and converting elements.
 *
 * These rules hold for every header in this folder. An op takes any view in either order, as input
 * or output, and pairs elements by their coordinates. The caller supplies the output. It may be one
 * of the inputs; any other overlap behaves as if the inputs had been copied first. A result's bits
 * depend neither on layouts nor on how many other elements or rows there are. */
#pragma once

#include "core/ops/create.h"

/* Any type. x is broadcast to out's shape. */
BD_MUST_USE bd_status nd_copy(const nd_array *x, const nd_array *out, nd_context *ctx);

/* Like nd_copy, between any two types but strings. Floats round to nearest even. A float becomes an
 * integer by truncation, NaN as 0 and the rest saturating at 64 bits; integers wrap to a narrower
 * type. Whatever is not 0 is true. */
BD_MUST_USE bd_status nd_cast(const nd_array *x, const nd_array *out, nd_context *ctx);

/* Assigns `value`, converted as by nd_cast. To fill with an exact element, nd_copy a rank-0 array. */
BD_MUST_USE bd_status nd_fill(const nd_array *out, double value, nd_context *ctx);

/* Whether types, shapes and values agree, whatever the layouts. NaN equals nothing. */
BD_MUST_USE bd_status nd_equal(const nd_array *a, const nd_array *b, bool *equal, nd_context *ctx);

/* A dense copy in another type. The caller releases *out, on failure too. */
BD_MUST_USE static inline bd_status nd_converted(const nd_array *a, nd_dtype dtype, nd_array *out,
                                                 nd_context *ctx)
{
    BD_TRY(nd_empty(dtype, &a->shape, ND_C, out, ctx));
    return nd_cast(a, out, ctx);
}
