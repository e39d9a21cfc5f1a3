/* Convolves one tap at a time. A tap multiplies only the pixels that it meets, so padding costs nothing, and
 * a transposed convolution is the same with inputs and outputs exchanged.
 *
 * With few output channels, a matrix holds a whole line of the window side by side. Its product says what a
 * pixel gives to each of its neighbours, and fills vectors that would be almost empty.
 *
 * An output starts from its bias and its residual, and takes the taps in an order that depends only on its
 * place in the image. */
#include <string.h>

#include "core/nn/common/scratch.h"
#include "core/nn/conv/packed.h"
#include "core/nn/matmul/jobs.h"

enum {
    BLOCK_FLOATS =
        32 << 10, /* of a block's inputs, and of its products; they stay in the second-level cache */
    MIN_LINE_ROWS = 16 * ND_TILE_ROWS, /* in a product with a line of taps */
    QUAD = 4,
};

typedef float quad __attribute__((vector_size(QUAD * sizeof(float)), aligned(4), may_alias));

typedef struct job {
    const nd_conv *conv;
    const nd_scan *scan;
    const nd_tap_kernels *kernels;
    int64_t columns;           /* of a product */
    int64_t size[3], count[3]; /* of the blocks: images, lines and pixels */
} job;

/* Outputs that follow one another: some images, some lines of one, or a part of a line. */
typedef struct block {
    int64_t begin[3], end[3];
    float *products;
} block;

/* Along an axis, the inputs that a tap takes to a block's outputs. */
typedef struct pairs {
    int64_t count;
    int64_t in, in_step, out, out_step;
} pairs;

/* The least n >= 0 for which n * stride >= place. */
static int64_t steps_to(int64_t place, int64_t stride)
{
    return bd_ceil_div(BD_MAX(place, 0), stride);
}

static pairs pairs_of(const job *j, const block *b, int axis, int64_t tap)
{
    const nd_scan *scan = j->scan;
    int64_t stride = scan->window.stride[axis], size = scan->size[axis];
    int64_t offset = tap * scan->window.dilation[axis] - scan->pads.before[axis];
    int64_t begin = b->begin[1 + axis], end = b->end[1 + axis];
    if (j->conv->is_transposed) {
        int64_t first = steps_to(begin - offset, stride);
        return (pairs){BD_MIN(steps_to(end - offset, stride), size) - first, first, 1,
                       first * stride + offset, stride};
    }
    int64_t first = BD_MAX(steps_to(-offset, stride), begin);
    return (pairs){BD_MIN(steps_to(size - offset, stride), end) - first, first * stride + offset, stride,
                   first, 1};
}

/* The inputs of a line that any tap takes to the block. */
static pairs pairs_of_line(const job *j, const block *b)
{
    const nd_scan *scan = j->scan;
    int64_t reach = (scan->window.size[1] - 1) * scan->window.dilation[1], stride = scan->window.stride[1];
    int64_t before = scan->pads.before[1];
    bool is_transposed = j->conv->is_transposed;
    int64_t first = steps_to(b->begin[2] + (is_transposed ? before - reach : -before), stride);
    int64_t end = steps_to(b->end[2] + (is_transposed ? before : reach - before), stride);
    return (pairs){BD_MIN(end, scan->size[1]) - first, first, 1};
}

static const float *input_at(const nd_scan *scan, int64_t image, int64_t y, int64_t x)
{
    return scan->x + ((image * scan->size[0] + y) * scan->size[1] + x) * scan->channels;
}

static int64_t position_at(const nd_scan *scan, int64_t image, int64_t y, int64_t x)
{
    return (image * scan->out_size[0] + y) * scan->out_size[1] + x;
}

static inline void add_run(float *to, const float *from, int64_t count)
{
    int64_t i = 0;
    for (; i + QUAD <= count; i += QUAD)
        *(quad *)(to + i) += *(const quad *)(from + i);
    for (; i < count; i++)
        to[i] += from[i];
}

/* Each input's products lie over a stretch of the output's `line`. */
static void scatter_line(const job *j, const block *b, pairs across, const float *products, float *line)
{
    const nd_scan *scan = j->scan;
    int64_t channels = scan->out_channels, taps = scan->window.size[1], pitch = scan->output.stride;
    for (int64_t x = across.in; x < across.in + across.count; x++, products += taps * channels) {
        int64_t left = x * scan->window.stride[1] - scan->pads.before[1];
        int64_t low = BD_MAX(left, b->begin[2]), high = BD_MIN(left + taps, b->end[2]);
        int64_t together = pitch == channels ? high - low : 1;
        for (; low < high; low += together)
            add_run(line + low * pitch, products + (low - left) * channels, together * channels);
    }
}

/* Each output takes one tap's products from each input under its window. */
static void gather_line(const job *j, const block *b, pairs across, const float *products, float *line)
{
    const nd_scan *scan = j->scan;
    int64_t channels = scan->out_channels, pitch = scan->window.size[1] * channels;
    int64_t step = scan->window.dilation[1] * pitch + channels;
    for (int64_t x = b->begin[2]; x < b->end[2]; x++) {
        nd_reach taps = nd_reach_within(scan, 1, x, 0, scan->size[1]);
        float *out = line + x * scan->output.stride;
        for (int64_t c = 0; c < channels; c += QUAD) {
            quad sum = {0};
            for (int64_t tap = taps.begin; tap < taps.end; tap++)
                sum += *(const quad *)(products + ((taps.origin - across.in) * pitch + tap * step + c));
#pragma GCC unroll 4
            for (int i = 0; i < QUAD; i++)
                if (c + i < channels)
                    out[c + i] += sum[i];
        }
    }
}

static bd_status multiply(const job *j, const block *b, int64_t tap, pairs down, pairs across,
                          const nd_output *output, bd_error *err)
{
    const nd_scan *scan = j->scan;
    int64_t line = scan->size[1] * scan->channels;
    const nd_packed *weights = j->conv->taps[tap];
    nd_float_job product = {
        .matrix = weights->matrix,
        .depth = weights->depth,
        .x = input_at(scan, b->begin[0], down.in, across.in),
        .size = {b->end[0] - b->begin[0], down.count, across.count},
        .step = {scan->size[0] * line, down.in_step * line, across.in_step * scan->channels},
        .output = *output,
        .more_groups = j->conv->groups - 1,
        .group_step = weights->depth,
    };
    return nd_float_job_run(&product, err);
}

/* Whether a product can add to the outputs itself: they must follow one another, and get the bits that adding
 * afterwards gives them. */
static bool adds_in_place(const job *j, const block *b, int64_t tap, pairs down, pairs across)
{
    if (j->conv->method != ND_BY_TAPS || across.count < b->end[2] - b->begin[2])
        return false;
    const nd_matrix *matrix = &j->conv->taps[tap]->matrix;
    return matrix->format == nd_format_f32() && matrix->depth <= ND_PASS_DEPTH &&
           (down.count == b->end[1] - b->begin[1] || (down.out_step == 1 && b->end[0] - b->begin[0] == 1));
}

/* `tap` counts the matrices. */
static bd_status add_tap(const job *j, const block *b, int64_t tap, pairs down, pairs across, bd_error *err)
{
    const nd_scan *scan = j->scan;
    nd_conv_method method = j->conv->method;
    int64_t stride = scan->output.stride, columns = j->columns;
    if (adds_in_place(j, b, tap, down, across)) {
        float *sums = scan->output.data + position_at(scan, b->begin[0], down.out, across.out) * stride;
        return multiply(j, b, tap, down, across, &(nd_output){sums, stride, NULL, sums, stride}, err);
    }
    if (method != ND_DEPTHWISE)
        BD_TRY(multiply(j, b, tap, down, across, &(nd_output){b->products, columns}, err));
    const float *products = b->products;
    for (int64_t image = b->begin[0]; image < b->end[0]; image++) {
        for (int64_t y = 0; y < down.count; y++, products += across.count * columns) {
            float *line =
                scan->output.data + position_at(scan, image, down.out + y * down.out_step, 0) * stride;
            nd_added_rows rows = {line + across.out * stride,
                                  across.out_step * stride,
                                  products,
                                  columns,
                                  across.count,
                                  columns};
            if (method == ND_DEPTHWISE) {
                rows.from = input_at(scan, image, down.in + y, across.in);
                rows.factors = (const float *)j->conv->packed->matrix.data + tap * nd_packed_columns(columns);
            }
            if (method == ND_BY_LINES)
                (j->conv->is_transposed ? scatter_line : gather_line)(j, b, across, products, line);
            else
                j->kernels->add(&rows);
        }
    }
    return BD_OK;
}

static bd_status convolve_block(const job *j, const block *b, bd_error *err)
{
    const nd_scan *scan = j->scan;
    int64_t first = position_at(scan, b->begin[0], b->begin[1], b->begin[2]);
    int64_t count = position_at(scan, b->end[0] - 1, b->end[1] - 1, b->end[2]) - first;
    nd_output output = nd_output_at(&scan->output, first, 0);
    output.activation = (nd_activation){0};
    j->kernels->finish(&output, count, scan->out_channels);
    bool by_lines = j->conv->method == ND_BY_LINES;
    int64_t parts = by_lines ? 1 : scan->window.size[1];
    for (int64_t row = 0; row < scan->window.size[0]; row++) {
        pairs down = pairs_of(j, b, 0, row);
        for (int64_t part = 0; down.count > 0 && part < parts; part++) {
            pairs across = by_lines ? pairs_of_line(j, b) : pairs_of(j, b, 1, part);
            if (across.count > 0)
                BD_TRY(add_tap(j, b, row * parts + part, down, across, err));
        }
    }
    const nd_activation *activation = &scan->output.activation;
    output = (nd_output){output.data, output.stride, NULL, output.data, output.stride, *activation};
    if (activation->kind != ND_ACT_NONE || nd_rounds(activation->after))
        j->kernels->finish(&output, count, scan->out_channels);
    return BD_OK;
}

static bd_status convolve_blocks(const void *context, int64_t begin, int64_t end, void *scratch,
                                 bd_error *err)
{
    const job *j = context;
    const int64_t extents[] = {j->scan->images, j->scan->out_size[0], j->scan->out_size[1]};
    for (int64_t index = begin; index < end; index++) {
        block b = {.products = scratch};
        for (int64_t axis = 2, rest = index; axis >= 0; rest /= j->count[axis--]) {
            b.begin[axis] = rest % j->count[axis] * j->size[axis];
            b.end[axis] = BD_MIN(b.begin[axis] + j->size[axis], extents[axis]);
        }
        BD_TRY(convolve_block(j, &b, err));
    }
    return BD_OK;
}

/* Into blocks whose products have about `wanted` rows. Returns the most that any has. */
static int64_t cut_blocks(job *j, int64_t wanted)
{
    const nd_scan *scan = j->scan;
    const nd_window *window = &scan->window;
    bool is_transposed = j->conv->is_transposed;
    const int64_t extents[] = {scan->images, scan->out_size[0], scan->out_size[1]};
    const int64_t phases[] = {1, is_transposed ? window->stride[0] : 1,
                              is_transposed ? window->stride[1] : 1};
    int64_t rows = 1;
    for (int axis = 2; axis >= 0; axis--) {
        int64_t steps = bd_ceil_div(extents[axis], phases[axis]);
        bool is_cut = axis < 2 && (j->count[2] > 1 || j->count[axis + 1] > 1);
        int64_t parts = is_cut ? extents[axis] : BD_MAX(BD_MIN(steps * rows / wanted, steps), 1);
        j->size[axis] = is_cut ? 1 : BD_MIN(bd_ceil_div(steps, parts) * phases[axis], extents[axis]);
        j->count[axis] = bd_ceil_div(extents[axis], j->size[axis]);
        int64_t shared =
            j->conv->method == ND_BY_LINES && axis == 2 ? (window->size[1] - 1) * window->dilation[1] : 0;
        int64_t inputs = axis == 0 ? scan->images : scan->size[axis - 1];
        rows *= BD_MIN(bd_ceil_div(j->size[axis] + shared, phases[axis]), BD_MAX(inputs, 1));
    }
    return rows;
}

bd_status nd_convolve_by_taps(const nd_conv *conv, const nd_scan *scan, bd_error *err)
{
    int64_t columns = scan->out_channels * (conv->method == ND_BY_LINES ? scan->window.size[1] : 1);
    job j = {conv, scan, nd_tap_current(), columns};
    int64_t least = conv->method == ND_BY_TAPS ? ND_BLOCK_ROWS : MIN_LINE_ROWS;
    int64_t wanted = BLOCK_FLOATS / BD_MAX(columns, scan->channels);
    int64_t rows = cut_blocks(&j, conv->method == ND_DEPTHWISE ? wanted / 8 + 1 : BD_MAX(wanted, least));
    int64_t blocks = j.count[0] * j.count[1] * j.count[2];
    int64_t depth = scan->window.size[0] * scan->window.size[1] * (scan->channels / conv->groups + 8);
    int64_t work = (int64_t)BD_MIN((double)rows * (double)depth * (double)scan->out_channels / 16, INT32_MAX);
    /* Threads take whole blocks if there are enough, and otherwise share each product. */
    bool enough = blocks >= 2 * (int64_t)nd_workers_count();
    int64_t floats = conv->method == ND_DEPTHWISE ? 0 : rows * columns;
    return nd_parallel_with_scratch(blocks, enough ? work : 0, (size_t)(floats + QUAD) * sizeof(float),
                                    convolve_blocks, &j, err);
}
