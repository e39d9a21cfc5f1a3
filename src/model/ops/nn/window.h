/* src/model/ops/nn/window.h: the attributes and shape rules of convolutions and pools. */
#pragma once

#include "core/device/parameters.h"
#include "core/nn/conv/conv.h"
#include "model/graph/operator.h"

#define BD_WINDOW_ATTRIBUTES "auto_pad:s dilations:I pads:I strides:I"
#define BD_CONV_ATTRIBUTES BD_WINDOW_ATTRIBUTES " group:i kernel_shape:I"

typedef struct bd_window {
    nd_sliding sliding; /* with the padding that the node spells out */
    enum bd_auto_pad {
        BD_PAD_EXPLICIT,
        BD_PAD_SAME_UPPER,
        BD_PAD_SAME_LOWER,
        BD_PAD_VALID,
    } auto_pad;
    bool ceil_mode;
} bd_window;

/* `weights` is the shape of a convolution's, or NULL for a pool. */
BD_MUST_USE bd_status bd_window_read(const bd_node *node, const nd_shape *weights, bd_window *out,
                                     bd_error *err);

static inline bool bd_window_is_dilated(const bd_window *window)
{
    const int64_t *dilation = window->sliding.dilation;
    return dilation[0] > 1 || dilation[1] > 1 || dilation[2] > 1;
}

/* Slides over an image, whose extents begin at `first_axis` and which has two other axes. Gives the
 * padding, and the image's shape with the extents replaced by the numbers of positions. */
BD_MUST_USE bd_status bd_window_slide(const bd_window *window, const nd_shape *image, int first_axis,
                                      nd_sliding *sliding, nd_shape *positions, bd_error *err);

/* The other way, from the positions of a transposed convolution to its image. */
BD_MUST_USE bd_status bd_window_spread(const bd_node *node, const bd_window *window,
                                       const nd_shape *positions, int first_axis, nd_sliding *sliding,
                                       nd_shape *image, bd_error *err);

/* Checks the shapes of a channels-first convolution against the node's attributes, and fills all of
 * *convolution but its bias. It is transposed if the operator's `variant` is set. */
BD_MUST_USE bd_status bd_conv_geometry(const bd_node *node, const nd_shape *x, const nd_array *weights,
                                       nd_general_conv *convolution, nd_shape *out, bd_error *err);

/* Checks that weights have the groups that the node names, and gives their number. */
BD_MUST_USE bd_status bd_conv_groups(const bd_node *node, const nd_shape *weights, int64_t *groups,
                                     bd_error *err);

BD_MUST_USE bd_status bd_expect_channels(int64_t channels, int64_t expected, bd_error *err);

/* The `flops` of a convolution whose first two inputs are the image and the weights. */
bd_cost_fn bd_conv_flops;

/* The two-axis forms that core/nn takes: a single axis becomes the width of an image of height 1. Of three
 * axes, a window keeps the last two and an image joins the first two. */
void bd_window_as_2d(const nd_sliding *sliding, nd_window *window, nd_pads *pads);
nd_array bd_image_as_2d(const nd_array *channels_last);
