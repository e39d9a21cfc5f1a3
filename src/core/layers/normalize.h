/* src/core/layers/normalize.h: normalisation of floats. See borrow.h for the rules. */
#pragma once

#include "core/layers/borrow.h"
#include "core/nn/norm.h"

/* out = x * scale + shift, which broadcast to x. Either may be NULL, and out may be x. */
BD_MUST_USE bd_status nd_scale_shift(const nd_array *x, const nd_array *scale, const nd_array *shift,
                                     const nd_array *out, bd_error *err);

/* nd_layer_norm without a residual, for float64 too, and for a scale and a bias that only broadcast
 * to x. `mean` and `inverse_deviation` are NULL, or get those of each row, in any float type. */
BD_MUST_USE bd_status nd_normalize(const nd_array *x, const nd_norm *norm, const nd_array *out,
                                   const nd_array *mean, const nd_array *inverse_deviation, bd_error *err);

/* Whether `parameter` is NULL, or has the shape of x's last `axes` axes but for leading 1s. */
bool nd_spans_row(const nd_array *parameter, const nd_array *x, int axes);

/* Reduces the statistics of a batch normalisation (its scale, bias, mean and variance, of one shape and
 * of any float types) to what nd_scale_shift takes. The caller releases both, on failure too. */
BD_MUST_USE bd_status nd_batch_norm_factors(const nd_array statistics[4], float epsilon, nd_dtype dtype,
                                            nd_array *scale, nd_array *shift, bd_error *err);
