/* src/core/layers/pool.h: channels-first pooling. See borrow.h for the rules.
 * x and out are [images, channels, extents...]. */
#pragma once

#include "core/layers/sliding.h"

/* Numbers. `indices` is NULL, or gets where in x the first maximum of each window is. Within a channel
 * they count in `order`. */
BD_MUST_USE bd_status nd_max_pool(const nd_array *x, const nd_sliding *sliding, const nd_array *out,
                                  const nd_array *indices, nd_order order, bd_error *err);

/* Floats. */
BD_MUST_USE bd_status nd_average_pool(const nd_array *x, const nd_sliding *sliding, bool counts_padding,
                                      const nd_array *out, bd_error *err);

/* Floats: the p-norm of each window. */
BD_MUST_USE bd_status nd_norm_pool(const nd_array *x, const nd_sliding *sliding, double p,
                                   const nd_array *out, bd_error *err);

typedef struct nd_response_norm {
    int64_t size;
    float alpha, beta, bias;
} nd_response_norm;

/* Floats: x / (bias + alpha * the mean square of `size` neighbouring channels) ^ beta. */
BD_MUST_USE bd_status nd_local_response_norm(const nd_array *x, const nd_response_norm *norm,
                                             const nd_array *out, bd_error *err);
