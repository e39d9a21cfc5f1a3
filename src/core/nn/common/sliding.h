/* src/core/nn/common/sliding.h: a window that slides over the last axes of an array. */
#pragma once

#include "core/array/view.h"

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

/* Narrows two borrowed views, of any strides: `positions` to those at which the tap lies inside the
 * image, and `image` to what it reads there. False if there are none. Taps count last axis fastest. */
bool nd_sliding_narrow(const nd_sliding *sliding, int64_t tap, nd_array *image, nd_array *positions);
