/* src/core/nn/pool/pool.h: pooling. The layout decides which form runs: the tuned kernels take channels-last
 * images, and the general form channels-first ones. That hands float32 to them too, as images of one
 * channel. */
#pragma once

#include "core/device/parameters.h"
#include "core/nn/common/sliding.h"

/* x is [images, height, width, channels] and out [images, out height, out width, channels].
 * On the CPU, ND_POOL_MAX also takes and gives ND_U8. */
BD_MUST_USE bd_status nd_pool2d(nd_pool_kind kind, const nd_array *x, const nd_window *window,
                                const nd_pads *pads, const nd_array *out, nd_context *ctx);

/* The same on the CPU, with a depth after the images. It takes nd_pool3d_scratch bytes. */
BD_MUST_USE bd_status nd_pool3d(nd_pool_kind kind, const nd_array *x, const nd_sliding *sliding,
                                const nd_array *out, nd_context *ctx);

static inline double nd_pool3d_scratch(const nd_array *x, const nd_array *out)
{
    return (double)x->shape.dims[1] * (double)nd_shape_span(&out->shape, 2, 5) * sizeof(float);
}

/* Pools each whole image. out has images * channels elements, in any shape. */
BD_MUST_USE bd_status nd_global_pool2d(nd_pool_kind kind, const nd_array *x, const nd_array *out,
                                       nd_context *ctx);

/* The general form. x and out are [images, channels, extents...]. */

/* Numbers. `indices` is NULL, or gets where in x the first maximum of each window is. Within a channel
 * they count in `order`. */
BD_MUST_USE bd_status nd_max_pool(const nd_array *x, const nd_sliding *sliding, const nd_array *out,
                                  const nd_array *indices, nd_order order, nd_context *ctx);

/* Floats. */
BD_MUST_USE bd_status nd_average_pool(const nd_array *x, const nd_sliding *sliding, bool counts_padding,
                                      const nd_array *out, nd_context *ctx);

/* Floats: the p-norm of each window. */
BD_MUST_USE bd_status nd_lp_pool(const nd_array *x, const nd_sliding *sliding, double p, const nd_array *out,
                                 nd_context *ctx);

typedef struct nd_response_norm {
    int64_t size;
    float alpha, beta, bias;
} nd_response_norm;

/* Floats: x / (bias + alpha * the mean square of `size` neighbouring channels) ^ beta. */
BD_MUST_USE bd_status nd_local_response_norm(const nd_array *x, const nd_response_norm *norm,
                                             const nd_array *out, nd_context *ctx);
