/* src/core/nn/vision/kernels.h: the inner loops of this folder, for each ISA. Private to it. */
#pragma once

#include "core/nn/vision/blend.h"
#include "core/nn/vision/vision.h"
#include "core/simd/isa.h"

/* Writes floats whose points lie `pitch` apart, each with its channels side by side. `first` and `size` give
 * a channel and then a point. In blend.c. */
void nd_blend_store(const nd_blend *blend, float *block, int64_t pitch, const int64_t *first,
                    const nd_shape *size);

/* Boxes, as a list of each of their measures. */
enum {
    ND_TOP,
    ND_LEFT,
    ND_BOTTOM,
    ND_RIGHT,
    ND_AREA,
    ND_BOX_MEASURES,
};

typedef struct nd_vision_kernels {
    /* The position of a box, among the first `count`, whose intersection over union with `box` is above the
     * threshold, rounded down to whole vectors. `count` if there is none. */
    int64_t (*find_overlap)(float *const *boxes, int64_t count, const float *box, float threshold);
    /* For float32 whose channels lie side by side. */
    void (*blend)(const nd_blend *blend);
    /* Samples a float32 image of two axes linearly, with zeros or its border around it. Its rows are dense,
     * its sides from 2 to 2^23, and its offsets fit 31 bits. Channel c of the first point goes to out[c *
     * out_step]. */
    void (*sample_plane)(const nd_image *image, const nd_sampling *how, const float *grid, int64_t points,
                         float *out, int64_t out_step);
} nd_vision_kernels;

ND_ISA_TABLE(nd_vision_kernels, nd_vision_current)
