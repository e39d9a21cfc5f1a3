/* src/core/ops/square.h: square matrices of floats [..., n, n], by elimination in doubles. Arrays are dense
 * and in c order, and the caller has checked their shapes. */
#pragma once

#include "core/array/context.h"

/* out has an element for each matrix. */
BD_MUST_USE bd_status nd_determinant(const nd_array *x, const nd_array *out, nd_context *ctx);

/* A singular matrix gives infinities or NaN. */
BD_MUST_USE bd_status nd_inverse(const nd_array *x, const nd_array *out, nd_context *ctx);
