/* A block of tiles goes through three stages: its inputs are transformed to 36 points, each point is a
 * product over the channels, and the results are transformed back. The few outputs that this would spoil
 * are summed directly: see winograd_range.h.
 *
 * A dilated window is an ordinary one on pixels that are the dilation apart, and each group is a convolution
 * of its own. */
#include <string.h>

#include "core/nn/common/scratch.h"
#include "core/nn/conv/packed.h"
#include "core/nn/matmul/jobs.h"

enum {
    MIN_CHANNELS = 8,
    MIN_GROUP_CHANNELS = 24,
    MAX_DILATION =
        4, /* few images have tiles for a wider one, which would not repay the copy of the weights */
    MIN_OUTPUTS = 36, /* in an image; with fewer, reading the larger weights costs more than is saved */
    MIN_GROUP_OUTPUTS = 100,     /* likewise for the short products of groups */
    MIN_FAR_FILTERS = 128 * 256, /* whose copy is unlikely to be in any cache */
    TRANSFORM_CYCLES = 12,       /* for one channel of one tile */
    LINE_FLOATS = 16,            /* in a cache line */
    TILE_OUTPUTS = ND_WINOGRAD_TILE * ND_WINOGRAD_TILE,
};

bool nd_winograd_suits_weights(const nd_shape *weights, const nd_window *window)
{
    for (int axis = 0; axis < 2; axis++)
        if (window->size[axis] != 3 || window->stride[axis] != 1 || window->dilation[axis] > MAX_DILATION)
            return false;
    return window->dilation[0] == window->dilation[1] && weights->dims[0] >= MIN_CHANNELS &&
           weights->dims[1] >= MIN_CHANNELS;
}

bool nd_winograd_suits_groups(const nd_shape *weights, const nd_window *window, int64_t groups)
{
    return nd_winograd_suits_weights(weights, window) &&
           (groups == 1 || BD_MIN(weights->dims[0] / groups, weights->dims[1]) >= MIN_GROUP_CHANNELS);
}

/* As many tiles as the dilation are interleaved. */
static int64_t tiles_along(const nd_scan *scan, int axis)
{
    int64_t dilation = scan->window.dilation[axis], stretch = ND_WINOGRAD_TILE * dilation;
    return scan->out_size[axis] / stretch * dilation + BD_MIN(scan->out_size[axis] % stretch, dilation);
}

static int64_t tiles_per_image(const nd_scan *scan)
{
    return tiles_along(scan, 0) * tiles_along(scan, 1);
}

bool nd_winograd_suits_images(const nd_scan *scan, int64_t groups)
{
    /* A tile costs as much as 4 direct outputs and its transforms about 2 more. */
    int64_t outputs = scan->out_size[0] * scan->out_size[1];
    return outputs >= (groups > 1 ? MIN_GROUP_OUTPUTS : MIN_OUTPUTS) && outputs > 6 * tiles_per_image(scan);
}

bd_status nd_winograd_pack(const nd_array *weights, int64_t groups, nd_matrix *first, bd_error *err)
{
    nd_matrix taps = {NULL, weights->shape.dims[1], weights->shape.dims[0] / groups, nd_format_f32()};
    size_t bytes = nd_matrix_bytes(&taps);
    BD_AUTO_FREE void *tap_data = nd_weights_alloc(9 * bytes);
    void *points = tap_data ? nd_weights_alloc((size_t)groups * ND_WINOGRAD_POINTS * bytes) : NULL;
    if (!points)
        return bd_no_memory(err);
    taps.data = tap_data;
    *first = (nd_matrix){points, taps.depth, taps.columns, taps.format};
    const int64_t *strides = weights->strides;
    for (int64_t group = 0; group < groups; group++) {
        const float *filters = (const float *)weights->data + group * taps.columns * strides[0];
        for (int64_t tap = 0; tap < 9; tap++) {
            const float *start = filters + tap / 3 * strides[2] + tap % 3 * strides[3];
            nd_matrix matrix = nd_matrix_at(&taps, tap);
            matrix.format->pack(&matrix, (nd_band){0, matrix.depth, 0, matrix.columns},
                                &(nd_source){start, strides[1], strides[0], ND_F32, 1});
        }
        nd_winograd_weights_current()->transform(tap_data, (int64_t)(bytes / sizeof(float)),
                                                 nd_matrix_at(first, group * ND_WINOGRAD_POINTS).data);
    }
    return BD_OK;
}

typedef struct job {
    const nd_winograd_kernels *kernels;
    const nd_conv *conv;
    const nd_matrix *first;
    const nd_scan *scan;
    int64_t along[2];                     /* the tiles of an image */
    int64_t tiles, block_tiles;           /* of one group */
    int64_t input_stride, product_stride; /* from one point to the next */
    int64_t tile_stride;                  /* of the inputs */
    bool has_few_tiles;
} job;

typedef struct tile_block {
    const job *job;
    int64_t group, first_tile, count;
    float *inputs, *products; /* [point, tile, channel] */
    nd_tile *tiles;
    nd_direct_outputs *direct; /* by tile */
} tile_block;

/* How many of the pixels that are `step` apart lie less than `distance` on, up to `most`. */
static int64_t pixels_within(int64_t distance, int64_t step, int64_t most)
{
    return distance <= 0 ? 0 : distance > (most - 1) * step ? most : bd_ceil_div(distance, step);
}

/* `places` counts the image's tiles down and across. */
static void place_tile(const tile_block *b, int64_t image, const int64_t places[2], nd_tile *tile)
{
    const nd_scan *scan = b->job->scan;
    int64_t gap = scan->window.dilation[0], pixel = image, position = image;
#pragma GCC unroll 2
    for (int axis = 0; axis < 2; axis++) {
        int64_t phase = gap == 1 ? 0 : places[axis] % gap;
        int64_t first = (places[axis] - phase) * ND_WINOGRAD_TILE + phase,
                input = first - scan->pads.before[axis];
        tile->begin[axis] = pixels_within(-input, gap, ND_WINOGRAD_TILE + 2);
        tile->end[axis] = pixels_within(scan->size[axis] - input, gap, ND_WINOGRAD_TILE + 2);
        tile->outputs[axis] = pixels_within(scan->out_size[axis] - first, gap, ND_WINOGRAD_TILE);
        position = position * scan->out_size[axis] + first;
        pixel = pixel * scan->size[axis] + input;
    }
    tile->x = scan->x;
    tile->channels = b->job->first->depth;
    tile->out_channels = b->job->first->columns;
    tile->origin = pixel * scan->channels + b->group * tile->channels;
    tile->step[0] = gap * scan->size[1] * scan->channels;
    tile->step[1] = gap * scan->channels;
    tile->output = nd_output_at(&scan->output, position, b->group * tile->out_channels);
    tile->output.stride *= gap;
    tile->output.addend_stride *= gap;
    tile->line_rows = scan->out_size[1];
}

static void place_tiles(const tile_block *b)
{
    const int64_t *along = b->job->along;
    for (int64_t i = 0, line = b->first_tile / along[1], x = b->first_tile % along[1]; i < b->count;
         line++, x = 0)
        for (int64_t image = line / along[0], y = line % along[0]; x < along[1] && i < b->count; x++)
            place_tile(b, image, (const int64_t[]){y, x}, &b->tiles[i++]);
}

static void transform_inputs(void *context, int64_t begin, int64_t end)
{
    const tile_block *b = context;
    const job *j = b->job;
    for (int64_t i = begin; i < end; i++)
        b->direct[i] =
            j->kernels->input(&b->tiles[i], (nd_points){b->inputs + i * j->tile_stride, j->input_stride});
}

static void multiply_points(void *context, int64_t begin, int64_t end)
{
    const tile_block *b = context;
    const job *j = b->job;
    const float *rows[ND_BLOCK_ROWS];
    for (int64_t tile = 0; tile < b->count; tile++)
        rows[tile] = b->inputs + tile * j->first->depth;
    nd_block block = {.end_column = j->first->columns, .rows = rows, .row_count = b->count};
    block.output.stride = j->first->columns;
    for (int64_t point = begin; point < end; point++) {
        block.matrix = nd_matrix_at(j->first, b->group * ND_WINOGRAD_POINTS + point);
        block.offset = point * j->input_stride;
        block.output.data = b->products + point * j->product_stride;
        block.matrix.format->multiply(&block);
    }
}

/* Whether the products should transform the weights themselves. */
static bool has_few_tiles(const job *j)
{
    const nd_conv *conv = j->conv;
    return j->tiles == ND_FEW_TILES && conv->method == ND_BY_TAPS && conv->groups == 1 &&
           j->first->depth <= ND_PASS_DEPTH && j->first->depth * j->first->columns >= MIN_FAR_FILTERS &&
           j->first->format == nd_format_f32() && conv->taps[0]->matrix.format == nd_format_f32() &&
           nd_winograd_weights_current()->multiply;
}

static void multiply_panels(void *context, int64_t begin, int64_t end)
{
    const tile_block *b = context;
    const job *j = b->job;
    nd_few_tiles tiles = {
        {0}, j->first->depth, j->first->columns, b->inputs, {b->products, j->product_stride}};
    for (int64_t tap = 0; tap < j->conv->tap_count; tap++)
        tiles.taps[tap] = j->conv->taps[tap]->matrix.data;
    for (int64_t panel = begin; panel < end; panel++)
        nd_winograd_weights_current()->multiply(&tiles, panel);
}

static void finish_tile(const tile_block *b, int64_t index, const float *const *direct_sums)
{
    const job *j = b->job;
    j->kernels->output(&b->tiles[index],
                       (nd_points){b->products + index * j->first->columns, j->product_stride}, direct_sums);
}

static void transform_products(void *context, int64_t begin, int64_t end)
{
    const tile_block *b = context;
    for (int64_t tile = begin; tile < end; tile++)
        if (!b->direct[tile].all)
            finish_tile(b, tile, NULL);
}

/* Copies the window of a tile's output, with zeros for its padding. */
static void copy_window(const nd_tile *tile, int64_t top, int64_t left, float *to)
{
    size_t bytes = (size_t)tile->channels * sizeof(float);
    for (int64_t tap = 0; tap < 9; tap++, to += tile->channels) {
        int64_t y = top + tap / 3, x = left + tap % 3;
        if (y >= tile->begin[0] && y < tile->end[0] && x >= tile->begin[1] && x < tile->end[1])
            memcpy(to, tile->x + (tile->origin + y * tile->step[0] + x * tile->step[1]), bytes);
        else
            memset(to, 0, bytes);
    }
}

/* Multiplies such copies by the weights that the direct convolution has, in one matrix or in one for each
 * tap. */
static bd_status multiply_windows(const tile_block *b, const float *windows, int64_t count, nd_output sums,
                                  bd_error *err)
{
    const nd_conv *conv = b->job->conv;
    for (int64_t part = 0; part < BD_MAX(conv->tap_count, 1); part++) {
        const nd_packed *weights = conv->taps ? conv->taps[part] : conv->packed;
        nd_float_job product = {nd_matrix_at(&weights->matrix, b->group),
                                weights->depth,
                                windows + part * weights->depth,
                                {1, 1, count},
                                {0, 0, nd_conv_depth(conv)},
                                .output = sums};
        BD_TRY(nd_float_job_run(&product, err));
        sums.addend = sums.data;
        sums.addend_stride = sums.stride;
    }
    return BD_OK;
}

/* Finishes the tiles that transform_products leaves. The scratch has a row of sums for each of a tile's
 * outputs and one of zeros, and then a window for each. */
static bd_status finish_with_direct_sums(const void *context, int64_t begin, int64_t end, void *scratch,
                                         bd_error *err)
{
    const tile_block *b = context;
    const job *j = b->job;
    const nd_output sums = {scratch, j->first->columns};
    float *zeros = sums.data + TILE_OUTPUTS * sums.stride, *windows = zeros + sums.stride;
    memset(zeros, 0, (size_t)sums.stride * sizeof(float));
    for (int64_t tile = begin; tile < end; tile++) {
        nd_direct_outputs direct = b->direct[tile];
        if (!direct.all)
            continue;
        const float *direct_sums[TILE_OUTPUTS] = {0};
        int64_t count = 0;
        for (int i = 0; i < TILE_OUTPUTS; i++) {
            if (direct.empty >> i & 1) {
                direct_sums[i] = zeros;
            } else if (direct.all >> i & 1) {
                copy_window(&b->tiles[tile], i / ND_WINOGRAD_TILE, i % ND_WINOGRAD_TILE,
                            windows + count * nd_conv_depth(j->conv));
                direct_sums[i] = sums.data + count++ * sums.stride;
            }
        }
        BD_TRY(multiply_windows(b, windows, count, sums, err));
        finish_tile(b, tile, direct_sums);
    }
    return BD_OK;
}

static bd_status finish_block(tile_block *b, bd_error *err)
{
    int64_t columns = b->job->first->columns, depth = nd_conv_depth(b->job->conv);
    nd_parallel_for(b->count, columns * TRANSFORM_CYCLES, transform_products, b);
    int64_t direct_outputs = 0;
    for (int64_t tile = 0; tile < b->count; tile++)
        direct_outputs += b->direct[tile].all ? __builtin_popcount(b->direct[tile].all) : 0;
    if (direct_outputs == 0)
        return BD_OK;
    int64_t floats = (TILE_OUTPUTS + 1) * columns + TILE_OUTPUTS * depth;
    int64_t work = direct_outputs * depth * columns / 16;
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
    b.tiles = (nd_tile *)(b.products + ND_WINOGRAD_POINTS * j->product_stride);
    for (int64_t index = begin; index < end; index++) {
        b.group = index % j->conv->groups;
        b.first_tile = index / j->conv->groups * j->block_tiles;
        b.count = BD_MIN(j->block_tiles, j->tiles - b.first_tile);
        place_tiles(&b);
        nd_parallel_for(b.count, j->first->depth * TRANSFORM_CYCLES, transform_inputs, &b);
        int64_t panels = bd_ceil_div(j->first->columns, j->first->format->panel_width);
        if (j->has_few_tiles)
            nd_parallel_for(panels, ND_WINOGRAD_POINTS * point_work(j, b.count) / panels, multiply_panels,
                            &b);
        else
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

bd_status nd_winograd_run(const nd_conv *conv, const nd_scan *scan, bd_error *err)
{
    const nd_matrix *first = &conv->winograd;
    job j = {nd_winograd_current(),
             conv,
             first,
             scan,
             {tiles_along(scan, 0), tiles_along(scan, 1)},
             scan->images * tiles_per_image(scan)};
    int64_t blocks = bd_ceil_div(j.tiles, most_tiles(first)), groups = conv->groups;
    /* Threads take whole blocks, as many each, if there are enough; otherwise they share each stage. */
    int64_t width = nd_parallel_width(groups * ND_WINOGRAD_POINTS * point_work(&j, j.tiles));
    bool enough = blocks * groups >= width;
    j.block_tiles = bd_ceil_div(j.tiles, enough && groups == 1 ? bd_ceil_div(blocks, width) * width : blocks);
    if (width == 1 && blocks > 4) /* whole blocks fill the product's tiles */
        j.block_tiles = most_tiles(first);
    j.has_few_tiles = j.block_tiles == j.tiles && has_few_tiles(&j);
    j.tile_stride = j.has_few_tiles ? ND_FEW_TILES_STRIDE : first->depth;
    j.input_stride = j.has_few_tiles ? j.tiles * j.tile_stride : point_stride(j.block_tiles * first->depth);
    j.product_stride = point_stride(j.block_tiles * first->columns);
    size_t bytes = (size_t)(ND_WINOGRAD_POINTS * (j.input_stride + j.product_stride)) * sizeof(float) +
                   (size_t)j.block_tiles * sizeof(nd_tile);
    int64_t work = enough ? ND_WINOGRAD_POINTS * point_work(&j, j.block_tiles) : 0;
    return nd_parallel_with_scratch(bd_ceil_div(j.tiles, j.block_tiles) * groups, work, bytes,
                                    convolve_blocks, &j, err);
}
