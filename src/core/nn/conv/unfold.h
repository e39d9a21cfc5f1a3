/* src/core/nn/conv/unfold.h: convolution at chosen positions, from copies of their windows (im2col). It has
 * the bits of the convolution that reads each window where it lies. */
#pragma once

#include "core/nn/common/scan.h"
#include "core/nn/weights/format.h"

/* The floats in one window, all groups together. */
static inline int64_t nd_window_floats(const nd_scan *scan)
{
    return scan->window.size[0] * scan->window.size[1] * scan->channels;
}

/* Copies the window of one output, with zeros for its padding. Positions are counted through all images. */
void nd_unfold_window(const nd_scan *scan, int64_t position, float *to);

/* Multiplies `count` such copies, which lie one after another, by `first` and the other groups' matrices. */
BD_MUST_USE bd_status nd_multiply_unfolded(const nd_matrix *first, const nd_scan *scan, const float *windows,
                                           int64_t count, const nd_output *output, bd_error *err);
