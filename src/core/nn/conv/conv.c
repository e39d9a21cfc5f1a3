#include "core/nn/conv/conv.h"

#include <assert.h>
#include <string.h>

#include "core/nn/common/checks.h"
#include "core/nn/common/scratch.h"
#include "core/nn/conv/packed.h"
#include "core/nn/matmul/jobs.h"
#include "core/ops/create.h"
#include "core/profiler/record.h"

enum {
    DEPTHWISE_LINES = 14,   /* at a time; they stay in the cache until their activation */
    PADDED_BYTES = 1 << 20, /* images are padded a few at a time, so that the copy stays in the cache */
    MAX_GROWTH = 4,         /* of an image by its padding, if the copy is larger than that */
    UNFOLDED_ROWS = 8 * ND_TILE_ROWS, /* windows copied at a time; they share one reading of the weights */
};

/* For windows that lie wholly inside the images. Each is a row of a product, read where it is. */
static bd_status convolve_inside(const nd_conv *conv, const nd_scan *scan, bd_error *err)
{
    const nd_window *window = &scan->window;
    int64_t line = scan->size[1] * scan->channels;
    int64_t group_channels = scan->channels / conv->groups;
    nd_float_job product = {
        .matrix = conv->packed->matrix,
        .depth = conv->packed->depth,
        .x = scan->x,
        .output = scan->output,
        .more_groups = conv->groups - 1,
        .group_step = group_channels,
        .size = {scan->images, scan->out_size[0], scan->out_size[1]},
        .step = {scan->size[0] * line, window->stride[0] * line, window->stride[1] * scan->channels},
        .runs = {group_channels,
                 window->size[1],
                 {window->dilation[0] * line, window->dilation[1] * scan->channels}},
    };
    if (product.runs.step[1] == group_channels) { /* a line of the window is all one run */
        product.runs.length *= product.runs.across;
        product.runs.across = 1;
    }
    return nd_float_job_run(&product, err);
}

typedef struct padding {
    const nd_scan *scan;
    int64_t first_image;
    const nd_array *to;
} padding;

static void pad_lines(void *context, int64_t begin, int64_t end)
{
    const padding *p = context;
    const nd_scan *scan = p->scan;
    int64_t height = p->to->shape.dims[1];
    int64_t width = p->to->shape.dims[2];
    size_t pixel_bytes = (size_t)scan->channels * sizeof(float);
    for (int64_t line = begin; line < end; line++) {
        char *to = (char *)p->to->data + (size_t)(line * width) * pixel_bytes;
        int64_t y = line % height - scan->pads.before[0];
        int64_t left = BD_MIN(scan->pads.before[1], width);
        int64_t copied = y >= 0 && y < scan->size[0] ? BD_MIN(scan->size[1], width - left) : 0;
        int64_t from = ((p->first_image + line / height) * scan->size[0] + y) * scan->size[1];
        memset(to, 0, (size_t)left * pixel_bytes);
        if (copied > 0)
            memcpy(to + (size_t)left * pixel_bytes, scan->x + from * scan->channels,
                   (size_t)copied * pixel_bytes);
        memset(to + (size_t)(left + copied) * pixel_bytes, 0, (size_t)(width - left - copied) * pixel_bytes);
    }
}

typedef struct conv_job {
    const nd_conv *conv;
    const nd_scan *scan;
} conv_job;

static bd_status convolve_unfolded_blocks(const void *context, int64_t begin, int64_t end, void *scratch,
                                          bd_error *err)
{
    const conv_job *job = context;
    const nd_scan *scan = job->scan;
    int64_t last = BD_MIN(end * UNFOLDED_ROWS, scan->images * scan->out_size[0] * scan->out_size[1]);
    for (int64_t first = begin * UNFOLDED_ROWS; first < last; first += UNFOLDED_ROWS) {
        int64_t count = BD_MIN(last - first, UNFOLDED_ROWS);
        for (int64_t i = 0; i < count; i++)
            nd_unfold_window(scan, first + i, (float *)scratch + i * nd_window_floats(scan));
        nd_output output = nd_output_at(&scan->output, first, 0);
        BD_TRY(nd_multiply_unfolded(&job->conv->packed->matrix, scan, scratch, count, &output, err));
    }
    return BD_OK;
}

/* For padding that dwarfs the image, as a widely dilated window has. */
static bd_status convolve_unfolded(const nd_conv *conv, const nd_scan *scan, bd_error *err)
{
    int64_t positions = scan->images * scan->out_size[0] * scan->out_size[1];
    int64_t rows = BD_MIN(positions, UNFOLDED_ROWS);
    return nd_parallel_with_scratch(bd_ceil_div(positions, rows),
                                    rows * conv->packed->depth * scan->out_channels / 16,
                                    (size_t)(rows * nd_window_floats(scan)) * sizeof(float),
                                    convolve_unfolded_blocks, &(conv_job){conv, scan}, err);
}

static bd_status convolve_padded(const nd_conv *conv, const nd_scan *scan, bd_error *err)
{
    nd_shape shape = *ND_SHAPE(1, nd_covered(scan, 0), nd_covered(scan, 1), scan->channels);
    size_t image_bytes = 0;
    BD_TRY(nd_shape_bytes(&shape, ND_F32, &image_bytes, err));
    int64_t outputs = scan->out_size[0] * scan->out_size[1];
    int64_t most = BD_MAX((int64_t)(PADDED_BYTES / image_bytes), bd_ceil_div(ND_BLOCK_ROWS, outputs));
    shape.dims[0] = BD_MIN(most, scan->images);
    int64_t pixels = shape.dims[1] * shape.dims[2];
    if (image_bytes > PADDED_BYTES / (size_t)shape.dims[0] &&
        pixels > MAX_GROWTH * scan->size[0] * scan->size[1] &&
        pixels > UNFOLDED_ROWS * scan->window.size[0] * scan->window.size[1])
        return convolve_unfolded(conv, scan, err);
    ND_AUTO padded = {0};
    BD_TRY(nd_empty(ND_F32, &shape, ND_C, &padded, ND_HOST(err)));

    nd_scan part = *scan;
    part.x = padded.data;
    memcpy(part.size, shape.dims + 1, sizeof part.size);
    for (padding p = {scan, 0, &padded}; p.first_image < scan->images; p.first_image += part.images) {
        part.images = BD_MIN(most, scan->images - p.first_image);
        part.output = nd_output_at(&scan->output, p.first_image * outputs, 0);
        nd_parallel_for(part.images * part.size[0], part.size[1] * part.channels / 2, pad_lines, &p);
        BD_TRY(convolve_inside(conv, &part, err));
    }
    return BD_OK;
}

static void convolve_depthwise(void *context, int64_t begin, int64_t end)
{
    const conv_job *job = context;
    const nd_depthwise_kernels *kernels = nd_depthwise_current();
    int64_t height = job->scan->out_size[0];
    for (int64_t line = begin, count; line < end; line += count) {
        count = BD_MIN(BD_MIN(end - line, height - line % height), DEPTHWISE_LINES);
        kernels->run(job->scan, line, count, job->conv->packed->matrix.data,
                     job->conv->channels / job->conv->groups);
    }
}

bd_status nd_conv_scan(const nd_conv *conv, const nd_array *x, const nd_pads *pads,
                       const nd_epilogue *epilogue, const nd_array *out, nd_scan *scan, bd_error *err)
{
    assert(conv->taps || !conv->packed->matrix.format->finish);
    /* A transposed window steps over the input's positions, however many outputs there are. */
    const nd_window *window = conv->is_transposed ? &(nd_window){{1, 1}, {1, 1}, {1, 1}} : &conv->window;
    BD_TRY(nd_scan_from(x, window, pads, epilogue, out, scan, err));
    scan->window = conv->window;
    return nd_check_channels(scan, conv->channels, conv->out_channels, err);
}

/* Winograd's products stay float32, as its transforms would magnify their rounding. On a small image they
 * wait for weights that are eight times as large as 16-bit ones. */
static bool rounding_beats_winograd(const nd_conv *conv, const nd_scan *scan)
{
    enum {
        MOST_OUTPUTS = 100,
        LEAST_FILTERS = 128 * 128,
    };
    return conv->packed && conv->packed->matrix.format->round_rows &&
           scan->out_size[0] * scan->out_size[1] <= MOST_OUTPUTS &&
           conv->channels * conv->out_channels >= LEAST_FILTERS;
}

bd_status nd_conv_run_scan(const nd_conv *conv, const nd_scan *scan, bd_error *err)
{
    if (scan->images * scan->out_size[0] * scan->out_size[1] == 0)
        return BD_OK;
    if (conv->winograd.data && nd_winograd_suits_images(scan, conv->groups) &&
        !rounding_beats_winograd(conv, scan))
        return nd_winograd_run(conv, scan, err);
    if (conv->taps || conv->is_transposed)
        return nd_convolve_by_taps(conv, scan, err);
    if (conv->method == ND_DEPTHWISE) {
        int64_t line_work = scan->out_size[1] * scan->out_channels * conv->packed->depth / 8;
        nd_parallel_for(scan->images * scan->out_size[0], line_work, convolve_depthwise,
                        &(conv_job){conv, scan});
        return BD_OK;
    }
    for (int axis = 0; axis < 2; axis++)
        if (scan->pads.before[axis] > 0 || nd_covered(scan, axis) > scan->size[axis])
            return convolve_padded(conv, scan, err);
    return convolve_inside(conv, scan, err);
}

static bd_status convolve(const nd_conv *conv, const nd_array *x, const nd_pads *pads,
                          const nd_epilogue *epilogue, const nd_array *out, nd_context *ctx)
{
    nd_scan scan;
    BD_TRY(nd_conv_scan(conv, x, pads, epilogue, out, &scan, ctx->err));
    const nd_packed *packed = conv->taps ? conv->taps[0] : conv->packed;
    if (nd_count(out) > 0 && (packed->offloaded.device || ctx->stream))
        return nd_device_conv(&packed->offloaded, x, &conv->window, pads, epilogue, out, ctx);
    return nd_conv_run_scan(conv, &scan, ctx->err);
}

bd_status nd_conv_run(const nd_conv *conv, const nd_array *x, const nd_pads *pads,
                      const nd_epilogue *epilogue, const nd_array *out, nd_context *ctx)
{
    return ND_PROFILED(convolve(conv, x, pads, epilogue, out, ctx), ctx, "nn", "conv", .in = {x}, .out = out);
}
