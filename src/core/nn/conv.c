#include "core/nn/conv.h"

#include <inttypes.h>
#include <string.h>

#include "core/array/view.h"
#include "core/nn/bands.h"
#include "core/nn/bf16.h"
#include "core/nn/blocks.h"
#include "core/nn/common.h"
#include "core/nn/scan.h"
#include "core/nn/unfold.h"
#include "core/nn/winograd.h"
#include "core/threads/workers.h"

enum {
    DEPTHWISE_LINES = 14,   /* at a time; they stay in the cache until their activation */
    PADDED_BYTES = 1 << 20, /* images are padded a few at a time, so that the copy stays in the cache */
    MOST_GROWTH = 4,        /* of an image by its padding, if the copy is larger than that */
    UNFOLDED_ROWS = 8 * ND_TILE_ROWS, /* windows copied at a time; they share one reading of the weights */
};

struct nd_conv {
    const nd_nn_kernels *kernels;
    nd_window window;
    int64_t groups, channels, out_channels;
    bool is_depthwise;
    /* The first of one for each group, with a row for each place in the window and input channel.
     * If depthwise there is only one, which is not cut into panels. */
    nd_matrix matrix;
    nd_matrix winograd;          /* no data if there is no such copy */
    nd_device_weights offloaded; /* in place of both */
};

static const float *weight_at(const nd_array *weights, int64_t out_channel, int64_t tap)
{
    int64_t width = weights->shape.dims[3];
    return (const float *)weights->data + out_channel * weights->strides[0] +
           tap / width * weights->strides[2] + tap % width * weights->strides[3];
}

static void pack_depthwise(const nd_conv *conv, const nd_array *weights)
{
    float *to = conv->matrix.data;
    for (int64_t tap = 0; tap < conv->matrix.depth; tap++)
        for (int64_t channel = 0; channel < nd_padded(conv->channels, conv->kernels->panel_width); channel++)
            *to++ = channel < conv->channels ? *weight_at(weights, channel, tap) : 0;
}

static void pack_groups(const nd_conv *conv, const nd_array *weights)
{
    int64_t channels = weights->shape.dims[1];
    for (int64_t group = 0; group < conv->groups; group++) {
        nd_matrix matrix = nd_matrix_at(&conv->matrix, group, conv->kernels->panel_width);
        for (int64_t tap = 0; tap * channels < matrix.depth; tap++) {
            nd_strided source = {weight_at(weights, group * matrix.columns, tap), weights->strides[1],
                                 weights->strides[0]};
            conv->kernels->pack(&matrix, tap * channels, channels, source, 1);
        }
    }
}

/* The weights' rows go channel by channel, and the packed ones tap by tap. */
static void pack_band(const void *context, const nd_array *weights, nd_band band)
{
    const nd_conv *conv = context;
    nd_matrix_row at = nd_matrix_find_row(&conv->matrix, band.first_row, conv->kernels->panel_width);
    nd_matrix part = {(float *)conv->matrix.data + at.start + band.first_column * band.rows, band.rows,
                      band.columns};
    int64_t depth = conv->matrix.depth, taps = depth / conv->channels;
    const float *filters = (const float *)weights->data + band.first_column * depth;
    for (int64_t done = 0, count; done < band.rows; done += count) {
        int64_t tap = (band.first_row + done) / conv->channels,
                channel = (band.first_row + done) % conv->channels;
        count = BD_MIN(conv->channels - channel, band.rows - done);
        conv->kernels->pack(&part, done, count, (nd_strided){filters + channel * taps + tap, taps, depth}, 1);
    }
}

/* For dense weights in one group. */
static void pack_consuming(const nd_conv *conv, const nd_array *weights)
{
    nd_array filters = nd_borrow(weights->data, ND_F32, ND_SHAPE(conv->matrix.columns, conv->matrix.depth));
    ND_AUTO columns = nd_transpose(&filters);
    nd_band_job job = {pack_band,
                       conv,
                       nd_pass_depth(conv->matrix.depth),
                       conv->kernels->panel_width,
                       ND_CONSUME,
                       .reorders_rows = true};
    nd_pack_in_bands(&job, &columns);
}

static bd_status check_weights(const nd_array *weights, const nd_window *window, int64_t groups,
                               bd_error *err)
{
    BD_TRY(nd_check_view("the weights", weights, ND_TYPE(ND_F32), 4, err));
    BD_TRY(nd_check_window(window, err));
    const int64_t *dims = weights->shape.dims;
    if (dims[2] != window->size[0] || dims[3] != window->size[1] || nd_count(weights) == 0)
        return bd_fail(err, BD_INVALID, "weights %s do not suit a window of %" PRId64 " by %" PRId64,
                       nd_shape_text(&weights->shape).text, window->size[0], window->size[1]);
    if (groups < 1 || dims[0] % groups != 0)
        return bd_fail(err, BD_INVALID, "%" PRId64 " output channels do not make %" PRId64 " groups", dims[0],
                       groups);
    return BD_OK;
}

bd_status nd_conv_new(const nd_array *weights, const nd_window *window, int64_t groups, nd_conv **out,
                      bd_error *err)
{
    return nd_conv_from(weights, window, groups, ND_PRESERVE, out, err);
}

bd_status nd_conv_from(const nd_array *weights, const nd_window *window, int64_t groups, nd_source_use use,
                       nd_conv **out, bd_error *err)
{
    BD_TRY(check_weights(weights, window, groups, err));
    if (use == ND_CONSUME)
        BD_TRY(nd_check_floats("the weights", weights, nd_count(weights), err));
    BD_AUTO(nd_conv) conv = malloc(sizeof *conv);
    if (!conv)
        return bd_no_memory(err);
    const int64_t *dims = weights->shape.dims;
    *conv = (nd_conv){nd_nn_current(), *window, groups, dims[1] * groups, dims[0]};
    conv->is_depthwise = groups > 1 && dims[0] == groups && dims[1] == 1;
    conv->matrix.depth = dims[1] * dims[2] * dims[3];
    conv->matrix.columns = conv->is_depthwise ? groups : dims[0] / groups;
    if (nd_device_packs()) {
        BD_TRY(nd_device_pack_conv(weights, window, groups, &conv->offloaded, err));
        *out = BD_TAKE(conv);
        return BD_OK;
    }
    conv->matrix.data = nd_weights_alloc(nd_conv_bytes(conv));
    if (!conv->matrix.data)
        return bd_no_memory(err);
    if (use == ND_CONSUME && groups == 1 && !nd_winograd_suits_weights(&weights->shape, window))
        pack_consuming(conv, weights);
    else
        (conv->is_depthwise ? pack_depthwise : pack_groups)(conv, weights);
    if (groups == 1)
        BD_TRY(nd_bf16_narrow(conv->kernels, &conv->matrix, err));
    bool beats_winograd = conv->matrix.element == ND_BF16X2 && nd_isa_current() == ND_ISA_AMX;
    if (groups == 1 && !beats_winograd && nd_winograd_suits_weights(&weights->shape, window))
        BD_TRY(nd_winograd_pack(conv->kernels, weights, &conv->winograd, err));
    *out = BD_TAKE(conv);
    return BD_OK;
}

void nd_conv_free(nd_conv *conv)
{
    if (!conv)
        return;
    nd_device_weights_release(&conv->offloaded);
    free(conv->matrix.data);
    free(conv->winograd.data);
    free(conv);
}

size_t nd_conv_bytes(const nd_conv *conv)
{
    size_t matrices = conv->is_depthwise ? 1 : (size_t)conv->groups;
    return matrices * nd_matrix_bytes(&conv->matrix, conv->kernels->panel_width);
}

size_t nd_conv_winograd_bytes(const nd_conv *conv)
{
    return ND_WINOGRAD_POINTS * nd_matrix_bytes(&conv->winograd, conv->kernels->panel_width);
}

/* For windows that lie wholly inside the images. Each is a row of a product, read where it is. */
static bd_status convolve_inside(const nd_conv *conv, const nd_scan *scan, bd_error *err)
{
    const nd_window *window = &scan->window;
    int64_t line = scan->size[1] * scan->channels;
    int64_t group_channels = scan->channels / conv->groups;
    nd_grid_product product = {
        .kernels = conv->kernels,
        .matrix = conv->matrix,
        .depth = nd_conv_depth(conv),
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
    return nd_grid_multiply(&product, err);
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
        BD_TRY(
            nd_multiply_unfolded(job->conv->kernels, &job->conv->matrix, scan, scratch, count, &output, err));
    }
    return BD_OK;
}

/* For padding that dwarfs the image, as a widely dilated window has. */
static bd_status convolve_unfolded(const nd_conv *conv, const nd_scan *scan, bd_error *err)
{
    int64_t positions = scan->images * scan->out_size[0] * scan->out_size[1];
    int64_t rows = BD_MIN(positions, UNFOLDED_ROWS);
    return nd_parallel_with_scratch(bd_ceil_div(positions, rows),
                                    rows * nd_conv_depth(conv) * scan->out_channels / 16,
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
        pixels > MOST_GROWTH * scan->size[0] * scan->size[1] &&
        pixels > UNFOLDED_ROWS * scan->window.size[0] * scan->window.size[1])
        return convolve_unfolded(conv, scan, err);
    ND_AUTO padded = {0};
    BD_TRY(nd_empty(ND_F32, &shape, ND_C, &padded, err));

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
    int64_t height = job->scan->out_size[0];
    for (int64_t line = begin, count; line < end; line += count) {
        count = BD_MIN(BD_MIN(end - line, height - line % height), DEPTHWISE_LINES);
        job->conv->kernels->depthwise(job->scan, line, count, job->conv->matrix.data);
    }
}

bd_status nd_conv_scan(const nd_conv *conv, const nd_array *x, const nd_pads *pads,
                       const nd_epilogue *epilogue, const nd_array *out, nd_scan *scan, bd_error *err)
{
    BD_TRY(nd_scan_from(x, &conv->window, pads, epilogue, out, scan, err));
    return nd_check_channels(scan, conv->channels, conv->out_channels, err);
}

int64_t nd_conv_depth(const nd_conv *conv)
{
    return conv->channels / conv->groups * conv->window.size[0] * conv->window.size[1];
}

bd_status nd_conv_run_scan(const nd_conv *conv, const nd_scan *scan, bd_error *err)
{
    if (scan->images * scan->out_size[0] * scan->out_size[1] == 0)
        return BD_OK;
    if (conv->winograd.data && nd_winograd_suits_images(scan))
        return nd_winograd_run(conv->kernels, &conv->winograd, &conv->matrix, scan, err);
    if (conv->is_depthwise) {
        int64_t line_work = scan->out_size[1] * scan->channels * conv->matrix.depth / 8;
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
                          const nd_epilogue *epilogue, const nd_array *out, bd_error *err)
{
    nd_scan scan;
    BD_TRY(nd_conv_scan(conv, x, pads, epilogue, out, &scan, err));
    if (nd_count(out) > 0 && (conv->offloaded.device || nd_device_is_active()))
        return nd_device_convolve(&conv->offloaded, x, &conv->window, pads, epilogue, out, err);
    return nd_conv_run_scan(conv, &scan, err);
}

bd_status nd_conv_run(const nd_conv *conv, const nd_array *x, const nd_pads *pads,
                      const nd_epilogue *epilogue, const nd_array *out, bd_error *err)
{
    return ND_PROFILED(convolve(conv, x, pads, epilogue, out, err), err, "nn", "conv", .in = {x}, .out = out);
}
