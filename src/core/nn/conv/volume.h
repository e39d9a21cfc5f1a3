/* src/core/nn/conv/volume.h: convolution of channels-last volumes with packed float32 weights, on the CPU. */
#pragma once

#include "core/nn/conv/conv.h"

typedef struct nd_conv3d nd_conv3d;

/* Copies weights [out channels, in channels / groups, depth, height, width], of any strides. `sliding` has
 * three axes, and its padding is not read. On BD_OK the caller owns *out. */
BD_MUST_USE bd_status nd_conv3d_new(const nd_array *weights, const nd_sliding *sliding, int64_t groups,
                                    bool is_transposed, const nd_pack_options *options, nd_conv3d **out,
                                    bd_error *err);

/* Accepts NULL. */
void nd_conv3d_free(nd_conv3d *conv);
BD_DEFINE_AUTO(nd_conv3d)

/* As nd_conv_run, with a depth after the images. `before` is the padding of the three axes. */
BD_MUST_USE bd_status nd_conv3d_run(const nd_conv3d *conv, const nd_array *x, const int64_t *before,
                                    const nd_epilogue *epilogue, const nd_array *out, nd_context *ctx);
