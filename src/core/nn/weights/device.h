/* src/core/nn/weights/device.h: weights on a device, and products with them. Private to core/nn. */
#pragma once

#include "core/device/device.h"
#include "core/nn/common/epilogue.h"

/* All zeros is none. */
typedef struct nd_device_weights {
    nd_device *device;
    nd_array matrix;
    void *conv;
} nd_device_weights;

BD_MUST_USE bd_status nd_device_pack_matrix(const nd_array *weights, nd_device_weights *out, nd_context *ctx);
BD_MUST_USE bd_status nd_device_pack_conv(const nd_array *weights, const nd_window *window, int64_t groups,
                                          nd_device_weights *out, nd_context *ctx);
void nd_device_weights_release(nd_device_weights *weights);

/* These two are also for weights that lie elsewhere than the op would run, which they refuse. */
BD_MUST_USE bd_status nd_device_product(const nd_device_weights *weights, const nd_array *x, int64_t rows,
                                        const nd_epilogue *epilogue, const nd_array *out, nd_context *ctx);
BD_MUST_USE bd_status nd_device_conv(const nd_device_weights *weights, const nd_array *x,
                                     const nd_window *window, const nd_pads *pads,
                                     const nd_epilogue *epilogue, const nd_array *out, nd_context *ctx);
