/* The images are quantised once, into a padded copy, and the product reads each window where it lies. A run
 * of a window is read in whole words; the integers past its end meet weights of 0. */
#include <string.h>

#include "core/nn/common/checks.h"
#include "core/nn/conv/packed.h"
#include "core/nn/matmul/jobs.h"
#include "core/ops/create.h"
#include "core/profiler/record.h"
#include "core/threads/workers.h"

enum {
    WORD_BYTES = 4,
    /* Winograd takes a quarter of the products, but its weights are 16 times the size of bytes. From this
     * many on it waits for them, and loses even to integers without VNNI. */
    MANY_FILTERS = 512 * 512,
};

static bool has_whole_runs(const nd_shape *weights, const nd_window *window, int64_t groups)
{
    return (window->dilation[1] == 1 && groups == 1) || weights->dims[1] * groups % WORD_BYTES == 0;
}

/* The fewest groups that fill whole panels and whole words. */
static int64_t bundle_of(const nd_shape *weights, int64_t groups)
{
    int64_t bundle = 1, columns = weights->dims[0] / groups;
    while (nd_packed_columns(bundle * columns) != bundle * columns || bundle * weights->dims[1] % WORD_BYTES)
        bundle *= 2;
    return BD_MIN(bundle, groups);
}

bool nd_conv_int8_pays(const nd_shape *weights, const nd_window *window, int64_t groups)
{
    const int64_t *dims = weights->dims;
    int64_t bundle = bundle_of(weights, groups);
    if (!has_whole_runs(weights, window, groups) || bundle > (nd_isa_has_vnni() ? 8 : 2) ||
        !nd_matmul_int8_pays(bundle * dims[1] * dims[2] * dims[3], dims[0]))
        return false;
    return nd_isa_has_vnni() || groups > 1 || !nd_winograd_suits_weights(weights, window) ||
           dims[0] * dims[1] >= MANY_FILTERS;
}

static int64_t padded_run(const nd_conv *conv)
{
    return nd_padded(conv->run_length, WORD_BYTES);
}

/* Fills a matrix [rows, out channels]. */
static void arrange_weights(const nd_conv *conv, const nd_array *weights, const nd_array *matrix)
{
    int64_t taps = conv->window.size[0] * conv->window.size[1], channels = weights->shape.dims[1];
    int64_t columns = matrix->shape.dims[1], group_columns = columns / conv->groups;
    memset(matrix->data, weights->dtype == ND_U8 ? 0x80 : 0, nd_array_bytes(matrix)); /* packed as 0 */
    for (int64_t input = 0; input < conv->channels; input++) {
        int64_t first = input / channels * group_columns;
        for (int64_t tap = 0; tap < taps; tap++) {
            int64_t index = tap * conv->bundle * channels + input % (conv->bundle * channels);
            int64_t row = index / conv->run_length * padded_run(conv) + index % conv->run_length;
            const uint8_t *from = (const uint8_t *)weights->data + input % channels * taps + tap;
            uint8_t *to = (uint8_t *)matrix->data + row * columns;
            for (int64_t column = first; column < first + group_columns; column++)
                to[column] = from[column * channels * taps];
        }
    }
}

bd_status nd_conv_pack_int8(nd_conv *conv, const nd_array *weights, const nd_pack_options *options,
                            bd_error *err)
{
    BD_TRY(nd_check_dense("the weights", weights, ND_BYTE_TYPES, nd_count(weights), err));
    if (!has_whole_runs(&weights->shape, &conv->window, conv->groups))
        return bd_fail(err, BD_INVALID, "weights %s do not suit the window",
                       nd_shape_text(&weights->shape).text);
    const int64_t *dims = weights->shape.dims;
    conv->bundle = bundle_of(&weights->shape, conv->groups);
    conv->runs_across = conv->window.dilation[1] == 1 && conv->bundle == conv->groups ? 1 : dims[3];
    conv->run_length = conv->bundle * dims[1] * dims[3] / conv->runs_across;
    ND_AUTO matrix = {0};
    BD_TRY(nd_empty(weights->dtype, ND_SHAPE(dims[2] * conv->runs_across * padded_run(conv), dims[0]), ND_C,
                    &matrix, ND_HOST(err)));
    arrange_weights(conv, weights, &matrix);
    nd_pack_options own = *options;
    own.use = ND_CONSUME;
    BD_TRY(nd_packed_new(&matrix, &own, &conv->packed, err));
    if (conv->groups > 1 && conv->packed->has_zero_points)
        return bd_fail(err, BD_INVALID, "integer weights in groups must be symmetric");
    return BD_OK;
}

/* Padded images of the integers that the product takes. */
typedef struct images {
    const nd_conv *conv;
    const nd_scan *scan;
    const nd_array *x;
    nd_quantization quantization;
    nd_array lines; /* [images, height, integers]: of the format's row_dtype */
} images;

static char *integer_at(const images *m, int64_t line, int64_t index)
{
    return (char *)m->lines.data +
           (size_t)(line * m->lines.shape.dims[2] + index) * nd_dtype_size(m->lines.dtype);
}

static void fill_with_zero_point(const images *m, int64_t line, int64_t begin, int64_t end)
{
    void *to = integer_at(m, line, begin);
    if (m->lines.dtype == ND_U8)
        memset(to, m->quantization.zero_point, (size_t)(end - begin));
    else
        for (int64_t i = 0; i < end - begin; i++)
            ((int16_t *)to)[i] = (int16_t)m->quantization.zero_point;
}

static void quantize_lines(void *context, int64_t begin, int64_t end)
{
    const images *m = context;
    const nd_scan *scan = m->scan;
    const nd_format *format = m->conv->packed->matrix.format;
    int64_t height = m->lines.shape.dims[1];
    int64_t width = nd_covered(scan, 1);
    int64_t left = BD_MIN(scan->pads.before[1], width);
    for (int64_t line = begin; line < end; line++) {
        int64_t y = line % height - scan->pads.before[0];
        int64_t copied = y >= 0 && y < scan->size[0] ? BD_MIN(scan->size[1], width - left) : 0;
        int64_t from = (line / height * scan->size[0] + y) * scan->size[1];
        fill_with_zero_point(m, line, 0, left * scan->channels);
        if (copied > 0) {
            nd_row row = {(const char *)m->x->data +
                              (size_t)(from * scan->channels) * nd_dtype_size(m->x->dtype),
                          m->x->dtype, copied * scan->channels, .quantization = m->quantization};
            format->prepare_row(&row, integer_at(m, line, left * scan->channels));
        }
        fill_with_zero_point(m, line, (left + copied) * scan->channels, m->lines.shape.dims[2]);
    }
}

static int32_t window_total(const images *m, int64_t line, int64_t index)
{
    const nd_conv *conv = m->conv;
    int32_t total = 0;
    for (int64_t y = 0; y < conv->window.size[0]; y++)
        for (int64_t x = 0; x < conv->runs_across; x++)
            total += conv->packed->matrix.format->row_total(
                integer_at(m, line + y * conv->window.dilation[0],
                           index + x * conv->window.dilation[1] * conv->channels),
                conv->run_length, m->quantization.zero_point);
    return total;
}

static void find_windows(const nd_int8_job *job, nd_int8_rows *rows)
{
    const images *m = job->source;
    const nd_scan *scan = m->scan;
    int64_t out_line = rows->first / scan->out_size[1];
    for (int64_t i = 0, x = rows->first % scan->out_size[1]; i < rows->count; out_line++, x = 0) {
        int64_t line = out_line / scan->out_size[0] * m->lines.shape.dims[1] +
                       out_line % scan->out_size[0] * scan->window.stride[0];
        int64_t step = scan->window.stride[1] * scan->channels,
                count = BD_MIN(scan->out_size[1] - x, rows->count - i);
        const char *start = integer_at(m, line, x * step);
        for (int64_t j = 0, bytes = step * (int64_t)nd_dtype_size(m->lines.dtype); j < count; j++)
            rows->starts[i + j] = (const void *)(start + j * bytes);
        for (int64_t j = 0; j < count && job->weights->has_zero_points; j++)
            rows->totals[i + j] = window_total(m, line, (x + j) * step);
        i += count;
    }
}

/* Whether the windows can be read from x itself. */
static bool is_ready(const images *m)
{
    for (int axis = 0; axis < 2; axis++)
        if (m->scan->pads.before[axis] > 0 || nd_covered(m->scan, axis) > m->scan->size[axis])
            return false;
    return m->x->dtype == ND_U8 && m->conv->packed->matrix.format->row_dtype == ND_U8 &&
           m->conv->channels % WORD_BYTES == 0 && m->conv->groups % m->conv->bundle == 0;
}

static bd_status make_images(images *m, nd_context *ctx)
{
    const nd_scan *scan = m->scan;
    if (is_ready(m)) {
        m->lines = nd_borrow(m->x->data, ND_U8,
                             ND_SHAPE(scan->images, scan->size[0], scan->size[1] * scan->channels));
        return BD_OK;
    }
    /* A line has room for the whole vector that ends it, and for the groups that the last bundle lacks. */
    const nd_format *format = m->conv->packed->matrix.format;
    int width = format->panel_width;
    int64_t lacking = m->conv->groups % m->conv->bundle ? m->conv->run_length : 0;
    int64_t height = nd_covered(scan, 0),
            line = nd_padded(nd_covered(scan, 1) * scan->channels + width + lacking, width);
    BD_TRY(nd_empty(format->row_dtype, ND_SHAPE(scan->images, height, line), ND_C, &m->lines, ctx));
    nd_parallel_for(scan->images * height, line / 2, quantize_lines, m);
    return BD_OK;
}

static bd_status convolve_windows(nd_int8_job *job, images *m, nd_context *ctx)
{
    BD_TRY(make_images(m, ctx));
    const nd_scan *scan = m->scan;
    const int64_t *dilation = scan->window.dilation;
    int64_t in_word = job->weights->matrix.format->terms;
    job->source = m;
    if (m->conv->bundle < m->conv->groups) {
        job->group_columns = m->conv->out_channels / m->conv->groups * m->conv->bundle;
        job->group_step = m->conv->run_length / in_word;
    }
    job->runs =
        (nd_runs){padded_run(m->conv) / in_word,
                  m->conv->runs_across,
                  {dilation[0] * m->lines.shape.dims[2] / in_word, dilation[1] * scan->channels / in_word}};
    bd_status status = nd_int8_job_run(job, scan->images * scan->out_size[0] * scan->out_size[1], ctx->err);
    nd_release(&m->lines);
    return status;
}

/* Then the pixels are the rows of a plain product, which quantises them in the cache. */
static bool is_pointwise(const nd_conv *conv, const nd_scan *scan)
{
    for (int axis = 0; axis < 2; axis++)
        if (scan->window.size[axis] != 1 || scan->window.stride[axis] != 1 || scan->pads.before[axis] != 0 ||
            scan->out_size[axis] != scan->size[axis])
            return false;
    return conv->bundle == conv->groups && conv->packed->depth == conv->channels;
}

double nd_conv_int8_scratch(const nd_conv *conv, const nd_array *x, const nd_pads *pads, const nd_array *out)
{
    nd_scan scan;
    bd_error ignored;
    nd_array shapes[] = {nd_shape_as_floats(x), nd_shape_as_floats(out)};
    if (nd_scan_from(&shapes[0], &conv->window, pads, &(nd_epilogue){0}, &shapes[1], &scan, &ignored) !=
            BD_OK ||
        is_pointwise(conv, &scan) || is_ready(&(images){conv, &scan, x}))
        return 0;
    return (double)(scan.images * scan.channels) * (double)nd_covered(&scan, 0) *
           (double)nd_covered(&scan, 1) * (double)nd_dtype_size(conv->packed->matrix.format->row_dtype);
}

static bd_status convolve(const nd_conv *conv, const nd_array *x, const nd_pads *pads,
                          const nd_int8_layer *layer, const nd_epilogue *epilogue, const nd_array *out,
                          nd_context *ctx)
{
    nd_scan scan;
    nd_array shapes[] = {nd_shape_as_floats(x), nd_shape_as_floats(out)};
    BD_TRY(nd_scan_from(&shapes[0], &conv->window, pads, &(nd_epilogue){0}, &shapes[1], &scan, ctx->err));
    BD_TRY(nd_check_channels(&scan, conv->channels, conv->packed->matrix.columns, ctx->err));
    if (nd_count(out) == 0)
        return BD_OK;
    if (is_pointwise(conv, &scan))
        return nd_matmul_int8_layer(conv->packed, x, layer, epilogue, out, ctx);
    nd_int8_job job = {conv->packed, find_windows};
    BD_TRY(nd_check_dense("the input", x, ND_LAYER_TYPES, nd_count(x), ctx->err));
    BD_TRY(nd_int8_job_describe(&job, layer, epilogue, out, ctx->err));
    return convolve_windows(&job, &(images){conv, &scan, x, layer->input}, ctx);
}

bd_status nd_conv_run_int8(const nd_conv *conv, const nd_array *x, const nd_pads *pads,
                           const nd_int8_layer *layer, const nd_epilogue *epilogue, const nd_array *out,
                           nd_context *ctx)
{
    return ND_PROFILED(convolve(conv, x, pads, layer, epilogue, out, ctx), ctx, "nn", "int8_conv", .in = {x},
                       .out = out);
}
