/* src/model/ops/nn/conv.h: what layers that convolve share, and what the passes must know of ConvChain, whose
 * stages are the links of an nd_conv_chain. Its inputs are the first two of FusedLayer's. */
#pragma once

#include "model/ops/nn/layer.h"
#include "model/ops/nn/window.h"

/* The state of a layer that convolves channels-last images. */
typedef struct bd_conv_layer {
    bd_layer layer;
    bd_window window;
    int64_t groups;
} bd_conv_layer;

BD_MUST_USE bd_status bd_conv_layer_prepare(bd_node *node, bd_layer_apply *apply, bd_error *err);
bd_infer_fn bd_conv_layer_infer;

/* Gives an image's padding and the shape of its result. */
BD_MUST_USE bd_status bd_conv_layer_slide(const bd_conv_layer *state, const nd_shape *image, nd_pads *pads,
                                          nd_shape *out, bd_error *err);

/* Whether it is a packed 2-D convolution that a chain takes, with or without an epilogue. Accepts NULL. */
bool bd_can_be_link(const bd_node *node);

/* The `scratch` of the general form, which works in float32 or else in float64. */
bd_cost_fn bd_conv_scratch;
