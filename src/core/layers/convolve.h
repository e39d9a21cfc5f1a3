/* src/core/layers/convolve.h: channels-first convolution of floats. See borrow.h for the rules. */
#pragma once

#include "core/layers/sliding.h"

typedef struct nd_convolution {
    nd_sliding sliding;
    int64_t groups;
    /* [out channels, in channels / groups, window...], or if transposed
     * [in channels, out channels / groups, window...] */
    const nd_array *weights;
    const nd_array *bias; /* NULL, or [out channels] */
    bool is_transposed;   /* then the window slides over `out`, and each element of x is a position */
} nd_convolution;

/* x and out are [images, channels, extents...]. */
BD_MUST_USE bd_status nd_convolve(const nd_convolution *convolution, const nd_array *x, const nd_array *out,
                                  bd_error *err);
