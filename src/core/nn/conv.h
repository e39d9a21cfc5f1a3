/* src/core/nn/conv.h: 2-D convolution of channels-last images. See epilogue.h for the rules. */
#pragma once

#include "base/util.h"
#include "core/nn/epilogue.h"
#include "core/nn/window.h"

typedef struct nd_conv nd_conv;

/* Copies weights [out channels, in channels / groups, height, width], as ONNX has them; they may
 * have any strides. window->size must agree with them. On BD_OK the caller owns *out. */
BD_MUST_USE bd_status nd_conv_new(const nd_array *weights, const nd_window *window, int64_t groups,
                                  nd_conv **out, bd_error *err);

/* Accepts NULL. */
void nd_conv_free(nd_conv *conv);
BD_DEFINE_AUTO(nd_conv)

/* The packed weights, and apart from them their Winograd copy: 0 if there is none. */
size_t nd_conv_bytes(const nd_conv *conv);
size_t nd_conv_winograd_bytes(const nd_conv *conv);

/* out [images, out height, out width, out channels] = epilogue(the convolution of
 * x [images, height, width, in channels]). They must not overlap. */
BD_MUST_USE bd_status nd_conv_run(const nd_conv *conv, const nd_array *x, const nd_pads *pads,
                                  const nd_epilogue *epilogue, const nd_array *out, bd_error *err);
