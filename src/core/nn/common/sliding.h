/* src/core/nn/common/sliding.h: a window that slides over the last axes of an array. */
#pragma once

#include "core/array/view.h"
#include "core/device/parameters.h"

enum {
    ND_MAX_SLIDING_AXES = 3
};

/* Along each axis, position p reads the image at p * stride - before + i * dilation for i < size.
 * Each combination of the i is a tap. */
typedef struct nd_sliding {
    int axes;
    int64_t size[ND_MAX_SLIDING_AXES], stride[ND_MAX_SLIDING_AXES], dilation[ND_MAX_SLIDING_AXES];
    int64_t before[ND_MAX_SLIDING_AXES], after[ND_MAX_SLIDING_AXES]; /* the padding */
} nd_sliding;

int64_t nd_sliding_taps(const nd_sliding *sliding);

/* One or two axes, from `first`, as the tuned kernels take them. One becomes the width of an image of height
 * 1. */
void nd_sliding_part(const nd_sliding *sliding, int first, int count, nd_window *window, nd_pads *pads);

/* Checks that both are dense float32 [volumes, depth, height, width, channels], with as many volumes. */
BD_MUST_USE bd_status nd_check_volumes(const nd_array *x, const nd_array *out, bd_error *err);

/* Narrows two borrowed views, of any strides: `positions` to those at which the tap lies inside the
 * image, and `image` to what it reads there. False if there are none. Taps count last axis fastest. */
bool nd_sliding_narrow(const nd_sliding *sliding, int64_t tap, nd_array *image, nd_array *positions);
