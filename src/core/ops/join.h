/* src/core/ops/join.h: joins count >= 1 views of one type, in any orders. The other extents must agree. */
#pragma once

#include "core/array/view.h"

BD_MUST_USE bd_status nd_concat(const nd_array *arrays, size_t count, int axis, const nd_array *out,
                                nd_context *ctx);

/* The same into a new dense array, which the caller owns on BD_OK. Messages call the op `name`. */
BD_MUST_USE bd_status nd_concat_new(const char *name, const nd_array *arrays, size_t count, int axis,
                                    nd_order order, nd_array *out, nd_context *ctx);
