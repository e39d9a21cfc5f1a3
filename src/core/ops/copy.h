/* src/core/ops/copy.h: moving and converting elements.
 *
 * These rules hold for every header in this folder. An op takes any view in either order, as input
 * or output, and pairs elements by their coordinates. The caller supplies the output. It may be one
 * of the inputs; any other overlap behaves as if the inputs had been copied first. A result's bits
 * depend neither on layouts nor on how many other elements or rows there are. */
#pragma once

#include "core/array/array.h"

/* Any type. x is broadcast to out's shape. */
BD_MUST_USE bd_status nd_copy(const nd_array *x, const nd_array *out, bd_error *err);

/* Like nd_copy, between any two types but strings. Floats round to nearest even. A float becomes an
 * integer by truncation, NaN as 0 and the rest saturating at 64 bits; integers wrap to a narrower
 * type. Whatever is not 0 is true. */
BD_MUST_USE bd_status nd_cast(const nd_array *x, const nd_array *out, bd_error *err);

/* Assigns `value`, converted as by nd_cast. To fill with an exact element, nd_copy a rank-0 array. */
BD_MUST_USE bd_status nd_fill(const nd_array *out, double value, bd_error *err);

/* Constructors, which the profiler does not count. On BD_OK the caller owns *out. */
BD_MUST_USE bd_status nd_ones(nd_dtype dtype, const nd_shape *shape, nd_order order, nd_array *out,
                              bd_error *err);

/* `values` are of type `dtype` and listed last axis fastest, whatever `order`. */
BD_MUST_USE bd_status nd_from_values(const void *values, nd_dtype dtype, const nd_shape *shape,
                                     nd_order order, nd_array *out, bd_error *err);

/* `count` evenly spaced values, both ends included. */
BD_MUST_USE bd_status nd_linspace(nd_dtype dtype, double first, double last, int64_t count, nd_array *out,
                                  bd_error *err);

/* Whether types, shapes and values agree, whatever the layouts. NaN equals nothing. */
BD_MUST_USE bd_status nd_equal(const nd_array *a, const nd_array *b, bool *equal, bd_error *err);

/* A dense copy in another type. The caller releases *out, on failure too. */
BD_MUST_USE static inline bd_status nd_converted(const nd_array *a, nd_dtype dtype, nd_array *out,
                                                 bd_error *err)
{
    BD_TRY(nd_empty(dtype, &a->shape, ND_C, out, err));
    return nd_cast(a, out, err);
}
