/* src/core/nn/conv/overlap.h: what is left of a transposed convolution after a product with its weights. */
#pragma once

#include "core/array/context.h"
#include "core/device/parameters.h"

/* out [images, height, width, channels] = bias + the patches [images, lines, positions, taps * channels],
 * each where the window lies at its position. Float32, on the host; `out` is not empty, and `bias` may be
 * NULL. */
BD_MUST_USE bd_status nd_overlap_add(const nd_array *patches, const nd_window *window, const nd_pads *pads,
                                     const nd_array *bias, const nd_array *out, nd_context *ctx);
