/* src/core/nn/pooling.h: pooling of channels-last images. See epilogue.h for the rules. */
#pragma once

#include "core/array/array.h"
#include "core/nn/window.h"

typedef enum nd_pooling {
    ND_POOL_MAX,            /* NaN if the window holds one */
    ND_POOL_AVERAGE,        /* of the elements inside the image */
    ND_POOL_AVERAGE_PADDED, /* the padding counts too, but not what lies beyond it */
} nd_pooling;

/* x is [images, height, width, channels] and out [images, out height, out width, channels].
 * On the CPU, ND_POOL_MAX also takes and gives ND_U8. */
BD_MUST_USE bd_status nd_pool2d(nd_pooling kind, const nd_array *x, const nd_window *window,
                                const nd_pads *pads, const nd_array *out, bd_error *err);

/* Pools each whole image. out has images * channels elements, in any shape. */
BD_MUST_USE bd_status nd_global_pool2d(nd_pooling kind, const nd_array *x, const nd_array *out,
                                       bd_error *err);
