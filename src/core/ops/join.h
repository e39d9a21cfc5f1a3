/* src/core/ops/join.h: putting arrays together and taking them apart. All of these copy, from count >= 1
 * views of one type in any orders. */
#pragma once

#include "core/array/view.h"

/* Joins along `axis` into the caller's `out`. The other extents must agree. */
BD_MUST_USE bd_status nd_concat(const nd_array *arrays, size_t count, int axis, const nd_array *out,
                                nd_context *ctx);

/* The rest make a dense result in `order`, which the caller owns on BD_OK. */

/* Along axis 0 and axis 1. A rank-1 input counts as one row. */
BD_MUST_USE bd_status nd_vstack(const nd_array *arrays, size_t count, nd_order order, nd_array *out,
                                nd_context *ctx);
BD_MUST_USE bd_status nd_hstack(const nd_array *arrays, size_t count, nd_order order, nd_array *out,
                                nd_context *ctx);

/* Equal shapes, along a new first axis. */
BD_MUST_USE bd_status nd_stack_arrays(const nd_array *arrays, size_t count, nd_order order, nd_array *out,
                                      nd_context *ctx);

/* One vector of each input in turn, each read in `order`. */
BD_MUST_USE bd_status nd_flatten(const nd_array *arrays, size_t count, nd_order order, nd_array *out,
                                 nd_context *ctx);

/* An independent copy of every TAD, in index order. `pieces` has room for the count that
 * nd_tad_layout gives. On BD_OK the caller releases each. */
BD_MUST_USE bd_status nd_tear(const nd_array *a, nd_axes axes, nd_array *pieces, nd_context *ctx);
