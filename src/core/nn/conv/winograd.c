/* A block of tiles goes through three stages: its inputs are transformed to 36 points, each point is a
 * product over the channels, and the results are transformed back. The few outputs that this would spoil
 * are summed directly: see winograd_range.h. */
#include <string.h>

#include "core/nn/common/scratch.h"
#include "core/nn/conv/packed.h"

enum {
    MIN_CHANNELS = 8,
    MIN_OUTPUTS = 36,      /* in an image; with fewer, reading the larger weights costs more than is saved */
    TRANSFORM_CYCLES = 12, /* for one channel of one tile */
    LINE_FLOATS = 16,      /* in a cache line */
    TILE_OUTPUTS = ND_WINOGRAD_TILE * ND_WINOGRAD_TILE,
};

bool nd_winograd_suits_weights(const nd_shape *weights, const nd_window *window)
{
    for (int axis = 0; axis < 2; axis++)
        if (window->size[axis] != 3 || window->stride[axis] != 1 || window->dilation[axis] != 1)
            return false;
    return weights->dims[0] >= MIN_CHANNELS && weights->dims[1] >= MIN_CHANNELS;
}

static int64_t tiles_per_image(const nd_scan *scan)
{
    return bd_ceil_div(scan->out_size[0], ND_WINOGRAD_TILE) *
           bd_ceil_div(scan->out_size[1], ND_WINOGRAD_TILE);
}

bool nd_winograd_suits_images(const nd_scan *scan)
{
    /* A tile costs as much as 4 direct outputs and its transforms about 2 more. */
    int64_t outputs = scan->out_size[0] * scan->out_size[1];
    return outputs >= MIN_OUTPUTS && outputs > 6 * tiles_per_image(scan);
}

bd_status nd_winograd_pack(const nd_array *weights, nd_matrix *first, bd_error *err)
{
    nd_matrix taps = {NULL, weights->shape.dims[1], weights->shape.dims[0], nd_format_f32()};
    size_t bytes = nd_matrix_bytes(&taps);
    BD_AUTO_FREE void *tap_data = nd_weights_alloc(9 * bytes);
    void *points = tap_data ? nd_weights_alloc(ND_WINOGRAD_POINTS * bytes) : NULL;
    if (!points)
        return bd_no_memory(err);
    taps.data = tap_data;
    const int64_t *strides = weights->strides;
    for (int64_t tap = 0; tap < 9; tap++) {
        const float *start = (const float *)weights->data + tap / 3 * strides[2] + tap % 3 * strides[3];
        nd_matrix matrix = nd_matrix_at(&taps, tap);
        matrix.format->pack(&matrix, (nd_band){0, matrix.depth, 0, matrix.columns},
                            &(nd_source){start, strides[1], strides[0], ND_F32, 1});
    }
    nd_winograd_current()->weights(tap_data, (int64_t)(bytes / sizeof(float)), points);
    *first = (nd_matrix){points, taps.depth, taps.columns, taps.format};
    return BD_OK;
}

typedef struct job {
    const nd_winograd_kernels *kernels;
    const nd_matrix *first, *direct;
    const nd_scan *scan;
    int64_t tiles, block_tiles;
    int64_t input_stride, product_stride; /* from one point to the next */
} job;

typedef struct tile_block {
    const job *job;
    int64_t first_tile, count;
    float *inputs, *products;  /* [point, tile, channel] */
    nd_direct_outputs *direct; /* by tile */
} tile_block;

static void transform_inputs(void *context, int64_t begin, int64_t end)
{
    const tile_block *b = context;
    const job *j = b->job;
    for (int64_t tile = begin; tile < end; tile++)
        b->direct[tile] =
            j->kernels->input(j->scan, b->first_tile + tile,
                              (nd_points){b->inputs + tile * j->scan->channels, j->input_stride});
}

static void multiply_points(void *context, int64_t begin, int64_t end)
{
    const tile_block *b = context;
    const job *j = b->job;
    const float *rows[ND_BLOCK_ROWS];
    for (int64_t tile = 0; tile < b->count; tile++)
        rows[tile] = b->inputs + tile * j->scan->channels;
    nd_block block = {.end_column = j->first->columns, .rows = rows, .row_count = b->count};
    block.output.stride = j->first->columns;
    for (int64_t point = begin; point < end; point++) {
        block.matrix = nd_matrix_at(j->first, point);
        block.offset = point * j->input_stride;
        block.output.data = b->products + point * j->product_stride;
        block.matrix.format->multiply(&block);
    }
}

static void finish_tile(const tile_block *b, int64_t tile, const float *const *direct_sums)
{
    const job *j = b->job;
    j->kernels->output(j->scan, b->first_tile + tile,
                       (nd_points){b->products + tile * j->first->columns, j->product_stride}, direct_sums);
}

static void transform_products(void *context, int64_t begin, int64_t end)
{
    const tile_block *b = context;
    for (int64_t tile = begin; tile < end; tile++)
        if (!b->direct[tile].all)
            finish_tile(b, tile, NULL);
}

/* Finishes the tiles that transform_products leaves. The scratch has a row of sums for each of a tile's
 * outputs and one of zeros, and then a window for each. */
static bd_status finish_with_direct_sums(const void *context, int64_t begin, int64_t end, void *scratch,
                                         bd_error *err)
{
    const tile_block *b = context;
    const job *j = b->job;
    const nd_scan *scan = j->scan;
    const nd_output sums = {scratch, scan->out_channels};
    float *zeros = sums.data + TILE_OUTPUTS * sums.stride, *windows = zeros + sums.stride;
    memset(zeros, 0, (size_t)sums.stride * sizeof(float));
    for (int64_t tile = begin; tile < end; tile++) {
        nd_direct_outputs direct = b->direct[tile];
        if (!direct.all)
            continue;
        nd_tile_corner at = nd_tile_corner_of(scan, b->first_tile + tile);
        const float *direct_sums[TILE_OUTPUTS] = {0};
        int64_t count = 0;
        for (int i = 0; i < TILE_OUTPUTS; i++) {
            int64_t line = at.image * scan->out_size[0] + at.y + i / ND_WINOGRAD_TILE;
            if (direct.empty >> i & 1) {
                direct_sums[i] = zeros;
            } else if (direct.all >> i & 1) {
                nd_unfold_window(scan, line * scan->out_size[1] + at.x + i % ND_WINOGRAD_TILE,
                                 windows + count * nd_window_floats(scan));
                direct_sums[i] = sums.data + count++ * sums.stride;
            }
        }
        BD_TRY(nd_multiply_unfolded(j->direct, scan, windows, count, &sums, err));
        finish_tile(b, tile, direct_sums);
    }
    return BD_OK;
}

static bd_status finish_block(tile_block *b, bd_error *err)
{
    const nd_scan *scan = b->job->scan;
    nd_parallel_for(b->count, scan->out_channels * TRANSFORM_CYCLES, transform_products, b);
    int64_t direct_outputs = 0;
    for (int64_t tile = 0; tile < b->count; tile++)
        direct_outputs += b->direct[tile].all ? __builtin_popcount(b->direct[tile].all) : 0;
    if (direct_outputs == 0)
        return BD_OK;
    int64_t floats = (TILE_OUTPUTS + 1) * scan->out_channels + TILE_OUTPUTS * nd_window_floats(scan);
    int64_t work = direct_outputs * nd_window_floats(scan) * scan->out_channels / 16;
    return nd_parallel_with_scratch(b->count, work / b->count, (size_t)floats * sizeof(float),
                                    finish_with_direct_sums, b, err);
}

static int64_t point_work(const job *j, int64_t tiles)
{
    return (tiles + 3) * j->first->depth * j->first->columns / 16;
}

static bd_status convolve_blocks(const void *context, int64_t begin, int64_t end, void *scratch,
                                 bd_error *err)
{
    const job *j = context;
    nd_direct_outputs direct[ND_BLOCK_ROWS];
    tile_block b = {j, .inputs = scratch, .products = (float *)scratch + ND_WINOGRAD_POINTS * j->input_stride,
                    .direct = direct};
    for (int64_t index = begin; index < end; index++) {
        b.first_tile = index * j->block_tiles;
        b.count = BD_MIN(j->block_tiles, j->tiles - b.first_tile);
        nd_parallel_for(b.count, j->first->depth * TRANSFORM_CYCLES, transform_inputs, &b);
        nd_parallel_for(ND_WINOGRAD_POINTS, point_work(j, b.count), multiply_points, &b);
        BD_TRY(finish_block(&b, err));
    }
    return BD_OK;
}

/* Each block reads all the weights. Small ones stay in the cache beside a small block; the further
 * away they have to live, the more tiles should share one reading. */
static int64_t most_tiles(const nd_matrix *matrix)
{
    return matrix->depth * matrix->columns <= 16384 ? 30 : 96;
}

/* An odd number of cache lines, so that the 36 points of a tile fall in different cache sets. */
static int64_t point_stride(int64_t floats)
{
    return (bd_ceil_div(floats, LINE_FLOATS) | 1) * LINE_FLOATS;
}

bd_status nd_winograd_run(const nd_matrix *first, const nd_matrix *direct, const nd_scan *scan, bd_error *err)
{
    job j = {nd_winograd_current(), first, direct, scan, .tiles = scan->images * tiles_per_image(scan)};
    int64_t blocks = bd_ceil_div(j.tiles, most_tiles(first));
    /* Threads take whole blocks, as many each, if there are enough; otherwise they share each stage. */
    int64_t width = nd_parallel_width(ND_WINOGRAD_POINTS * point_work(&j, j.tiles));
    bool enough = blocks >= width;
    j.block_tiles = bd_ceil_div(j.tiles, enough ? bd_ceil_div(blocks, width) * width : blocks);
    j.input_stride = point_stride(j.block_tiles * first->depth);
    j.product_stride = point_stride(j.block_tiles * first->columns);
    size_t bytes = (size_t)(ND_WINOGRAD_POINTS * (j.input_stride + j.product_stride)) * sizeof(float);
    int64_t work = enough ? ND_WINOGRAD_POINTS * point_work(&j, j.block_tiles) : 0;
    return nd_parallel_with_scratch(bd_ceil_div(j.tiles, j.block_tiles), work, bytes, convolve_blocks, &j,
                                    err);
}
