/* src/core/nn/quantized_conv.h: exact 2-D convolution of 8-bit integers, on channels-last images.
 * See epilogue.h for the rules. */
#pragma once

#include "core/nn/quantized.h"
#include "core/nn/window.h"

typedef struct nd_int8_conv nd_int8_conv;

/* Whether weights of this shape, in one group, can be packed and then beat the float kernels on the
 * current instruction set. */
bool nd_int8_conv_pays(const nd_shape *weights, const nd_window *window);

/* Copies dense weights [out channels, in channels, height, width] of one group; the other arrays are as for
 * nd_packed_int8_new. A window that is dilated along the width needs a multiple of 4 input channels. On BD_OK
 * the caller owns *out. */
BD_MUST_USE bd_status nd_int8_conv_new(const nd_array *weights, const nd_array *zero_points,
                                       const nd_array *scales, const nd_window *window, nd_int8_conv **out,
                                       bd_error *err);

/* Accepts NULL. */
void nd_int8_conv_free(nd_int8_conv *conv);
BD_DEFINE_AUTO(nd_int8_conv)

/* As nd_conv_run, with the arithmetic of nd_int8_layer_product. */
BD_MUST_USE bd_status nd_int8_conv_run(const nd_int8_conv *conv, const nd_array *x, const nd_pads *pads,
                                       const nd_int8_layer *layer, const nd_epilogue *epilogue,
                                       const nd_array *out, bd_error *err);
