/* src/core/nn/conv/kernels.h: the inner loops of the convolutions that are no plain product, for each ISA. */
#pragma once

#include "core/nn/common/scan.h"
#include "core/nn/conv/conv.h"
#include "core/nn/weights/format.h"
#include "core/simd/isa.h"

/* One of Winograd's tiles, in one group. Its pixels are a dilation apart, and are counted from its first. */
typedef struct nd_tile {
    const float *x;
    int64_t origin,
        step[2]; /* in x: of the first pixel, which may be padding, and to the next down and across */
    int64_t begin[2], end[2]; /* of the pixels that are in the image */
    int64_t channels, out_channels;
    int64_t outputs[2]; /* that are in the image */
    nd_output output;   /* of the first, with strides that step across */
    int64_t line_rows;  /* of those strides, that step down */
} nd_tile;

/* One of a transformed tile's points for each channel, then the same `stride` further on for the next. */
typedef struct nd_points {
    float *data;
    int64_t stride;
} nd_points;

/* Sets of a tile's outputs, with a bit for each, row by row. See winograd_range.h. */
typedef struct nd_direct_outputs {
    uint16_t all;   /* that need a direct sum */
    uint16_t empty; /* those of them whose windows hold only zeros */
} nd_direct_outputs;

enum {
    ND_FEW_TILES = 4,                         /* of an image of up to 8 by 8 */
    ND_FEW_TILES_STRIDE = ND_PASS_DEPTH + 16, /* from one's inputs to the next's */
};

/* The products of all points of ND_FEW_TILES tiles. */
typedef struct nd_few_tiles {
    const float *taps[9];   /* a packed matrix for each place in the window */
    int64_t depth, columns; /* of those; one pass */
    const float *inputs;    /* [point, tile, channel] */
    nd_points products;     /* of the first tile, which the others follow */
} nd_few_tiles;

typedef struct nd_winograd_weights_kernels {
    /* Turns 9 packed matrices of `size` elements, one for each place in the window, into 36. */
    void (*transform)(const float *taps, int64_t size, float *points);
    /* Gives a panel of the columns the bits that products with those 36 would. It may be NULL. */
    void (*multiply)(const nd_few_tiles *tiles, int64_t panel);
} nd_winograd_weights_kernels;

typedef struct nd_winograd_kernels {
    /* `direct_sums` is NULL, or has for each of a tile's outputs NULL
     * or the sums that replace those of the points. */
    nd_direct_outputs (*input)(const nd_tile *tile, nd_points points);
    void (*output)(const nd_tile *tile, nd_points points, const float *const *direct_sums);
} nd_winograd_kernels;

typedef struct nd_depthwise_kernels {
    /* Makes `count` lines of one image; lines are counted through all images. `rounds` is the input channels
     * of a group: 1, or a divisor of the lanes if the group has as many outputs. The weights have a row for
     * each round and place in the window, padded to whole panels. */
    void (*run)(const nd_scan *scan, int64_t line, int64_t count, const float *weights, int64_t rounds);
} nd_depthwise_kernels;

typedef struct nd_added_rows {
    float *to;
    int64_t to_stride;
    const float *from;
    int64_t from_stride;
    int64_t rows, columns;
    const float *factors; /* NULL, or one for each column of `from`, padded to whole panels */
} nd_added_rows;

typedef struct nd_tap_kernels {
    /* Puts sums of 0 through the output's epilogue. */
    void (*finish)(const nd_output *output, int64_t rows, int64_t columns);
    void (*add)(const nd_added_rows *rows);
} nd_tap_kernels;

ND_ISA_TABLE(nd_winograd_kernels, nd_winograd_current)
ND_ISA_TABLE(nd_winograd_weights_kernels, nd_winograd_weights_current)
ND_ISA_TABLE(nd_depthwise_kernels, nd_depthwise_current)
ND_ISA_TABLE(nd_tap_kernels, nd_tap_current)
