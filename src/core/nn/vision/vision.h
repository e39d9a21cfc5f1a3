/* src/core/nn/vision/vision.h: what detectors and warps need beside convolutions. These follow the rules for
 * general forms in common/epilogue.h. Images are floats [images, channels, extents...], with no extent of 0
 * past the channels, and an argument called `x` may have any strides. */
#pragma once

#include "core/array/context.h"
#include "core/nn/common/sliding.h"

typedef struct nd_suppression {
    int64_t limit;  /* of the boxes kept for one class of one image */
    float overlap;  /* a box is dropped if its intersection over union with a better one is above this */
    bool has_floor; /* then only scores above `floor` count */
    float floor;
    bool is_centred; /* a box is its centre and its size, not two opposite corners */
} nd_suppression;

/* Greedy non-maximum suppression of float32 boxes [images, count, 4] by scores [images, classes, count].
 * Equal scores go by position, and NaN comes last. *out gets ND_I64 rows of image, class and box, and the
 * caller releases it, on failure too. The comparisons are counted off ctx->allowance. */
BD_MUST_USE bd_status nd_suppress(const nd_array *boxes, const nd_array *scores, const nd_suppression *rule,
                                  nd_array *out, nd_context *ctx);

/* Boxes [count, 4] of x's type, and for each the image that it lies in, as ND_I32 or ND_I64. The functions
 * that take regions check those indices, and fill out [count, channels, height, width]. */
typedef struct nd_regions {
    const nd_array *boxes, *images;
} nd_regions;

typedef struct nd_roi_align_options {
    float scale;     /* from the boxes' units to pixels */
    int64_t samples; /* along each side of a bin; 0 for about one to a pixel */
    bool is_half_pixel, takes_max;
} nd_roi_align_options;

/* Boxes are left, top, right and bottom. */
BD_MUST_USE bd_status nd_roi_align(const nd_array *x, const nd_regions *regions,
                                   const nd_roi_align_options *options, const nd_array *out, nd_context *ctx);

/* The most pixels that it reads for one channel of one region. */
double nd_roi_align_reads(const nd_shape *x, const nd_roi_align_options *options, const nd_shape *out);

/* Float32. Boxes are top, left, bottom and right, from 0 to 1. Places outside the image give `fill`. */
BD_MUST_USE bd_status nd_crop_and_resize(const nd_array *x, const nd_regions *regions, bool is_nearest,
                                         float fill, const nd_array *out, nd_context *ctx);

/* Float32. Each of rois [count, 5] is an image's index, left, top, right and bottom. */
BD_MUST_USE bd_status nd_roi_max_pool(const nd_array *x, const nd_array *rois, float scale,
                                      const nd_array *out, nd_context *ctx);

typedef struct nd_sampling {
    enum nd_sample_mode {
        ND_SAMPLE_LINEAR,
        ND_SAMPLE_NEAREST,
        ND_SAMPLE_CUBIC,
    } mode;
    enum nd_sample_padding {
        ND_SAMPLE_ZEROS,
        ND_SAMPLE_BORDER,
        ND_SAMPLE_REFLECTION,
    } padding;
    bool aligns_corners; /* -1 and 1 are the centres of the outer pixels, not their edges */
} nd_sampling;

/* Reads x, of one to three axes, at the places of grid [images, extents..., axes], which has x's type and
 * lists the last axis first. */
BD_MUST_USE bd_status nd_grid_sample(const nd_array *x, const nd_array *grid, const nd_sampling *sampling,
                                     const nd_array *out, nd_context *ctx);

/* The pixels that make one of its points. */
int64_t nd_sampling_taps(const nd_sampling *sampling, int axes);

/* Fills such a grid with evenly spaced places, each mapped by its image's matrix [axes, axes + 1]. */
BD_MUST_USE bd_status nd_affine_grid(const nd_array *matrices, bool aligns_corners, const nd_array *out,
                                     nd_context *ctx);

/* A convolution whose taps are each moved, and read between the pixels. All arrays have one type. */
typedef struct nd_deformable_conv {
    nd_sliding sliding;
    int64_t groups, offset_groups;
    const nd_array *weights; /* [out channels, in channels / groups, window...] */
    const nd_array *offsets; /* [images, offset groups * taps * axes, positions...] */
    const nd_array *mask;    /* NULL, or factors [images, offset groups * taps, positions...] */
    const nd_array *bias;    /* NULL, or [out channels] */
} nd_deformable_conv;

BD_MUST_USE bd_status nd_conv_deformable(const nd_deformable_conv *convolution, const nd_array *x,
                                         const nd_array *out, nd_context *ctx);

/* The elements that it takes as scratch, at least. */
double nd_conv_deformable_scratch(const nd_deformable_conv *convolution, const nd_array *x,
                                  const nd_array *out);

/* Adds columns [images, channels, taps, positions...] to the pixels of `out` that a window would read them
 * from. Other pixels are 0. */
BD_MUST_USE bd_status nd_fold_columns(const nd_array *columns, const nd_sliding *sliding, const nd_array *out,
                                      nd_context *ctx);
