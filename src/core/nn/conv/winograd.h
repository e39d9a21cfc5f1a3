/* src/core/nn/conv/winograd.h: 3x3 convolution with a quarter of the multiplications, by Winograd's method.
 */
#pragma once

#include "core/nn/conv/kernels.h"
#include "core/nn/weights/format.h"

/* Whether weights [out channels, in channels, height, width] in one group deserve a Winograd copy. */
bool nd_winograd_suits_weights(const nd_shape *weights, const nd_window *window);

/* Whether the copy is faster on images of this size, however many there are. */
bool nd_winograd_suits_images(const nd_scan *scan);

/* Makes ND_WINOGRAD_POINTS matrices, one after another. On BD_OK the caller frees first->data. */
BD_MUST_USE bd_status nd_winograd_pack(const nd_array *weights, nd_matrix *first, bd_error *err);

/* `direct` is the same weights as a direct convolution packs them. */
BD_MUST_USE bd_status nd_winograd_run(const nd_matrix *first, const nd_matrix *direct, const nd_scan *scan,
                                      bd_error *err);
