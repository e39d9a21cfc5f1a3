/* src/core/nn/kernels.h: the inner loops of core/nn, compiled once for each ISA from kernels/.
 * They check nothing, allocate nothing and run on the calling thread. Strides count elements. */
#pragma once

#include "base/util.h"
#include "core/nn/epilogue.h"
#include "core/nn/pooling.h"
#include "core/nn/quantized.h"
#include "core/simd/isa.h"

enum {
    ND_BLOCK_ROWS = 192, /* the most rows in one nd_block */
    ND_TILE_ROWS = 6,    /* how many of them are multiplied at once */
    ND_PASS_DEPTH = 512,
    ND_WINOGRAD_TILE = 4,    /* outputs along the side of a tile */
    ND_WINOGRAD_POINTS = 36, /* products for a tile, in place of 144 */
};

/* What one element of a matrix holds of consecutive rows, and the 4 bytes of a row that it meets. */
typedef enum nd_element {
    ND_ONE_FLOAT,
    ND_TWO_BYTES,  /* two int8_t, times two int16_t */
    ND_FOUR_BYTES, /* four int8_t that suit ivec_dot_quads, times four uint8_t */
    ND_I8X4_VNNI,  /* the same for ivec_dot_any_quads, where the CPU has it */
    ND_BF16X2,     /* two bfloat16, times two more, where the CPU has vec_dot_halves */
    ND_ELEMENT_COUNT,
} nd_element;

/* A right-hand operand, packed in the order in which it is read. Its rows are cut into passes of
 * nd_pass_depth, each pass into panels of panel_width columns, and a panel lies row after row, with
 * zeros past the last column. */
typedef struct nd_matrix {
    void *data;
    int64_t depth, columns;
    nd_element element;
} nd_matrix;

/* Each pass is summed apart and added to the ones before, so this must depend on nothing else. */
static inline int64_t nd_pass_depth(int64_t depth)
{
    return depth <= ND_PASS_DEPTH ? depth : bd_ceil_div(depth, bd_ceil_div(depth, ND_PASS_DEPTH) * 16) * 16;
}

/* Floats anywhere in memory. */
typedef struct nd_strided {
    const float *data;
    int64_t row_stride, column_stride;
} nd_strided;

/* Rows of results, and the epilogue that they go through. */
typedef struct nd_output {
    float *data;
    int64_t stride;
    const float *bias;   /* or NULL */
    const float *addend; /* or NULL */
    int64_t addend_stride;
    nd_activation activation;
} nd_output;

/* The part of an output that starts at a row and a column. */
static inline nd_output nd_output_at(const nd_output *whole, int64_t row, int64_t column)
{
    nd_output part = *whole;
    part.data = part.data ? part.data + row * part.stride + column : NULL;
    part.bias = part.bias ? part.bias + column : NULL;
    part.addend = part.addend ? part.addend + row * part.addend_stride + column : NULL;
    return part;
}

/* A row of a convolution's left-hand operand lies in pieces: a grid of runs, `across` of them to a
 * line. All zeros is a row in one piece. */
typedef struct nd_runs {
    int64_t length, across;
    int64_t step[2]; /* to the next line, and to the next run of a line */
} nd_runs;

/* Memory that will soon be read, or none. Only its address is used, so it may run past an array. */
typedef struct nd_prefetch {
    uintptr_t start;
    int64_t bytes;
} nd_prefetch;

/* Some rows times some of a matrix's columns. A matrix of bytes gives int32_t, and takes no epilogue. */
typedef struct nd_block {
    nd_matrix matrix;
    int64_t first_column, end_column; /* the first is a multiple of panel_width */
    const float *const *rows;
    int64_t row_count;
    int64_t offset; /* added to each of rows */
    nd_runs runs;
    nd_output output; /* of the first row and first_column */
    nd_prefetch soon; /* fetched meanwhile, in place of the weights */
} nd_block;

/* Channels-last images under a window, and where the results go: a row of `output` for each position. */
typedef struct nd_scan {
    const float *x;
    int64_t images, size[2], channels;
    int64_t out_size[2], out_channels;
    nd_window window;
    nd_pads pads;
    nd_output output;
} nd_scan;

/* The window's indices [begin, end) along an axis that fall within [low, high) at an output position. */
typedef struct nd_reach {
    int64_t origin; /* where index 0 falls */
    int64_t begin, end;
} nd_reach;

static inline nd_reach nd_reach_within(const nd_scan *scan, int axis, int64_t position, int64_t low,
                                       int64_t high)
{
    int64_t dilation = scan->window.dilation[axis];
    nd_reach r = {position * scan->window.stride[axis] - scan->pads.before[axis], 0, scan->window.size[axis]};
    if (r.origin < low)
        r.begin = BD_MIN(bd_ceil_div(low - r.origin, dilation), r.end);
    if (r.origin + (r.end - 1) * dilation >= high)
        r.end = r.origin < high ? bd_ceil_div(high - r.origin, dilation) : 0;
    return r;
}

/* The first output of one of Winograd's tiles. */
typedef struct nd_tile_corner {
    int64_t image, y, x;
} nd_tile_corner;

static inline nd_tile_corner nd_tile_corner_of(const nd_scan *scan, int64_t tile)
{
    int64_t down = bd_ceil_div(scan->out_size[0], ND_WINOGRAD_TILE);
    int64_t across = bd_ceil_div(scan->out_size[1], ND_WINOGRAD_TILE);
    return (nd_tile_corner){tile / across / down, tile / across % down * ND_WINOGRAD_TILE,
                            tile % across * ND_WINOGRAD_TILE};
}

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

/* One row to normalise. The optional parts are as in nd_norm. */
typedef struct nd_norm_row {
    int64_t length;
    float epsilon;
    bool rms;
    const float *x, *residual, *scale, *bias;
    float *sum, *out; /* sum is set if there is a residual */
} nd_norm_row;

/* What makes integer sums real, beside the weights' scales. */
typedef struct nd_rescaling {
    const nd_quantization *rows;
    int64_t row_step;  /* 0 if all rows share one */
    int32_t shift;     /* that was added to the rows' integers to make them unsigned */
    const float *bias; /* this and the next as in nd_int8_layer */
    nd_quantization rounding;
} nd_rescaling;

/* What stands in for the data or the addend of an nd_output, with their strides. Each may be NULL. */
typedef struct nd_byte_output {
    uint8_t *data;
    const uint8_t *addend;
    nd_quantization addend_grid;
} nd_byte_output;

/* Integer sums to finish. The weights' arrays are padded to whole panels. */
typedef struct nd_sums {
    const int32_t *sums;
    int64_t stride, rows, columns;
    const int32_t *row_totals; /* of each row's integers, less their zero point */
    const int32_t *column_totals;
    const int32_t *zero_points; /* NULL if all are 0 */
    const float *scales;        /* NULL to leave the output as int32_t */
    nd_rescaling rescaling;
    nd_byte_output bytes; /* its data needs rows that share one quantization */
} nd_sums;

typedef struct nd_nn_kernels {
    int panel_width;

    /* Fills `count` rows of a float matrix, from first_row on, with source times factor. */
    void (*pack)(const nd_matrix *matrix, int64_t first_row, int64_t count, nd_strided source, float factor);
    void (*multiply)(const nd_block *block);

    /* For ND_BF16X2, and NULL in the variants without it. A row is written in whole vectors. */
    void (*narrow_matrix)(const nd_matrix *floats, const nd_matrix *halves);
    void (*narrow_row)(const float *x, const nd_runs *runs, int64_t depth, void *out);

    /* Turns 9 packed matrices of `size` elements, one for each place in the window, into 36. */
    void (*winograd_weights)(const float *taps, int64_t size, float *points);
    /* Tiles are counted through all images. `direct_sums` is NULL, or has for each of a tile's outputs NULL
     * or the sums that replace those of the points. */
    nd_direct_outputs (*winograd_input)(const nd_scan *scan, int64_t tile, nd_points points);
    void (*winograd_output)(const nd_scan *scan, int64_t tile, nd_points points,
                            const float *const *direct_sums);

    /* These make `count` lines of one image, and one line; lines are counted through all images. The weights
     * have a row for each place in the window, padded to whole panels. The scratch holds a line of input. */
    void (*depthwise)(const nd_scan *scan, int64_t line, int64_t count, const float *weights);
    void (*pool)(const nd_scan *scan, int64_t line, nd_pooling kind, float *scratch);
    void (*max_pool_bytes)(const nd_scan *scan, int64_t line, const uint8_t *x, uint8_t *out);

    void (*normalize)(const nd_norm_row *row);
    /* In place, on up to ND_BLOCK_ROWS rows that are padded to whole vectors. */
    void (*softmax)(float *rows, int64_t stride, int64_t count, int64_t length);

    /* The least and the greatest of 0 and the values that are not NaN. */
    void (*range)(const float *x, int64_t count, float *least, float *greatest);
    void (*quantize)(const float *x, int64_t count, nd_quantization quantization, nd_dtype dtype, void *out);
    void (*round)(const float *x, int64_t count, nd_quantization rounding, float *out);
    /* Makes a row for a matrix of bytes, padded to whole vectors: quantises floats and adds 128 to
     * signed bytes. */
    void (*make_row)(const void *x, nd_dtype dtype, int64_t count, nd_quantization quantization,
                     nd_element element, void *out);
    /* The sum of such a row's integers, each less the zero point. */
    int32_t (*row_total)(const void *row, int64_t count, int32_t zero_point, nd_element element);
    void (*finish_sums)(const nd_sums *sums, const nd_output *output);
} nd_nn_kernels;

ND_ISA_TABLE(nd_nn_kernels, nd_nn_current)

/* Columns padded to whole panels. */
static inline int64_t nd_padded(int64_t columns, int panel_width)
{
    return (columns + panel_width - 1) & -(int64_t)panel_width;
}

/* Where a row of a matrix starts, in its first panel, and how far apart its panels are. */
typedef struct nd_matrix_row {
    int64_t start, panel_stride;
    int64_t rows_left; /* in its pass, itself included */
} nd_matrix_row;

static inline nd_matrix_row nd_matrix_find_row(const nd_matrix *matrix, int64_t row, int panel_width)
{
    int64_t pass = nd_pass_depth(matrix->depth);
    int64_t within = row < pass || pass == 0 ? row : row % pass;
    int64_t rows = BD_MIN(pass, matrix->depth - (row - within));
    return (nd_matrix_row){(row - within) * nd_padded(matrix->columns, panel_width) + within * panel_width,
                           rows * panel_width, rows - within};
}
