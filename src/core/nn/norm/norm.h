/* src/core/nn/norm/norm.h: normalisation of floats. */
#pragma once

#include "core/array/array.h"

typedef struct nd_norm {
    int axes; /* how many of the last axes make one row */
    float epsilon;
    bool rms;                                 /* divide by the root mean square, and subtract no mean */
    const nd_array *scale, *bias;             /* NULL, or they broadcast to x */
    const nd_array *mean, *inverse_deviation; /* NULL, or get each row's statistics, in any float type */
} nd_norm;

/* Layer or RMS norm. out has as many elements as x, and for float32 may be x. */
BD_MUST_USE bd_status nd_layer_norm(const nd_array *x, const nd_norm *norm, const nd_array *out,
                                    nd_context *ctx);

/* out = x * scale + shift, which broadcast to x. Either may be NULL, and out may be x. */
BD_MUST_USE bd_status nd_scale_shift(const nd_array *x, const nd_array *scale, const nd_array *shift,
                                     const nd_array *out, nd_context *ctx);

/* Whether `parameter` is NULL, or has the shape of x's last `axes` axes but for leading 1s. */
bool nd_spans_row(const nd_array *parameter, const nd_array *x, int axes);

/* Reduces the statistics of a batch normalisation (its scale, bias, mean and variance, of one shape and
 * of any float types) to what nd_scale_shift takes. The caller releases both, on failure too. */
BD_MUST_USE bd_status nd_batch_norm_factors(const nd_array statistics[4], float epsilon, nd_dtype dtype,
                                            nd_array *scale, nd_array *shift, nd_context *ctx);
