/* torchvision filters along the upright image's rows, rounds to bytes, and then filters along its columns; so
 * does Pillow, except that it may take a tall image's columns first. Here the two passes go `across` and
 * `down` the stored image, in whichever order that comes to. */
#include "image/resample.h"

#include <math.h>
#include <string.h>

#include "base/util.h"
#include "core/array/view.h"
#include "core/nn/resize/kernels.h"
#include "core/ops/copy.h"
#include "core/ops/create.h"

static const double supports[BD_FILTER_COUNT] = {
    [BD_FILTER_LANCZOS] = 3, [BD_FILTER_BILINEAR] = 1, [BD_FILTER_BICUBIC] = 2,
    [BD_FILTER_BOX] = 0.5,   [BD_FILTER_HAMMING] = 1,
};

typedef struct span {
    int32_t first, count;
} span;

/* Along one axis of the stored image. Its spans ascend, so a mirrored one gives its results backwards. */
typedef struct pass {
    bd_resized_axis axis;
    int64_t extent, most_taps;
    bool is_mirrored;
    span *spans;
    int32_t *weights; /* most_taps for each span */
} pass;

typedef struct resampler {
    bd_row_sink sink; /* first, so that it can be cast back */
    pass across, down;
    bool goes_down_first;
    int64_t left, columns; /* of the stored image, those that `across` reads */

    /* What `down` reads: `held` rows of `row_bytes`, of which the first is the image's row `top`. */
    uint8_t *window;
    int64_t capacity, row_bytes, top, held;
    int64_t made; /* rows that `down` has written, to `lowered` */

    uint8_t *lowered;
    uint8_t *turned, *narrowed; /* a band with its columns as rows, before and after `across` */
} resampler;

static double sinc(double x)
{
    return x == 0 ? 1 : sin(x * M_PI) / (x * M_PI);
}

static double weigh(bd_filter filter, double x)
{
    if (filter == BD_FILTER_BOX)
        return x > -0.5 && x <= 0.5;
    x = fabs(x);
    if (x >= supports[filter])
        return 0;
    switch (filter) {
    case BD_FILTER_LANCZOS:
        return sinc(x) * sinc(x / 3);
    case BD_FILTER_HAMMING:
        return sinc(x) * (0.54F + 0.46F * cos(x * M_PI));
    case BD_FILTER_BICUBIC:
        return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : (((x - 5) * x + 8) * x - 4) * -0.5;
    default:
        return 1 - x;
    }
}

static double scale_of(const pass *p)
{
    return (double)p->extent / (double)p->axis.resized;
}

static span weigh_span(const pass *p, bd_filter filter, int64_t index, int32_t *weights)
{
    double stretch = fmax(scale_of(p), 1), support = supports[filter] * stretch, shrink = 1 / stretch;
    double centre = ((double)index + 0.5) * scale_of(p), sum = 0;
    int32_t first = (int32_t)fmax(centre - support + 0.5, 0);
    int32_t count = (int32_t)fmin(centre + support + 0.5, (double)p->extent) - first;
    for (int32_t i = 0; i < count; i++)
        sum += weigh(filter, (first + i - centre + 0.5) * shrink);
    for (int32_t i = 0; i < count; i++) {
        double weight = sum != 0 ? weigh(filter, (first + i - centre + 0.5) * shrink) / sum : 0;
        weights[p->is_mirrored ? count - 1 - i : i] = (int32_t)lround(weight * (1 << ND_BYTE_WEIGHT_BITS));
    }
    return (span){first, count};
}

static void fill_pass(const pass *p, bd_filter filter)
{
    /* Pillow steps to the nearest pixels by adding, and its rounding decides the ties. */
    double nearest = scale_of(p) / 2;
    for (int64_t i = 0; i < p->axis.first && filter == BD_FILTER_NEAREST; i++)
        nearest += scale_of(p);
    for (int64_t i = 0; i < p->axis.count; i++) {
        int64_t place = p->is_mirrored ? p->axis.count - 1 - i : i;
        int32_t *weights = p->weights + place * p->most_taps;
        span taps = {(int32_t)fmin(nearest, (double)p->extent - 1), 1};
        nearest += scale_of(p);
        if (filter == BD_FILTER_NEAREST)
            *weights = 1 << ND_BYTE_WEIGHT_BITS;
        else
            taps = weigh_span(p, filter, p->axis.first + i, weights);
        taps.first = p->is_mirrored ? (int32_t)p->extent - taps.first - taps.count : taps.first;
        p->spans[place] = taps;
    }
}

static pass plan_pass(bd_filter filter, bd_resized_axis axis, int64_t extent, bool is_mirrored)
{
    pass p = {axis, extent, .is_mirrored = is_mirrored};
    p.most_taps = BD_MIN(extent, 2 * (int64_t)ceil(supports[filter] * fmax(scale_of(&p), 1)) + 1);
    return p;
}

/* `memory` may be NULL, to count only. */
static void *carve(uint8_t *memory, size_t *used, int64_t bytes)
{
    size_t at = *used;
    *used += (size_t)bd_ceil_div(bytes, 64) * 64;
    return memory ? memory + at : NULL;
}

static size_t lay_out(resampler *r, const bd_image_file *file, const bd_resize *resize, uint8_t *memory)
{
    int turn = file->orientation;
    bool is_sideways = bd_image_is_sideways(file);
    *r = (resampler){
        .across = plan_pass(resize->filter, is_sideways ? resize->y : resize->x, file->width,
                            turn == 2 || turn == 3 || turn == 7 || turn == 8),
        .down = plan_pass(resize->filter, is_sideways ? resize->x : resize->y, file->height,
                          turn == 3 || turn == 4 || turn == 6 || turn == 7),
        .goes_down_first = is_sideways,
    };
    size_t used = 0;
    pass *passes[] = {&r->across, &r->down};
    for (size_t i = 0; i < BD_COUNT(passes); i++) {
        pass *p = passes[i];
        p->spans = carve(memory, &used, p->axis.count * (int64_t)sizeof(span));
        p->weights = carve(memory, &used, p->axis.count * p->most_taps * (int64_t)sizeof(int32_t));
    }
    int64_t narrow = r->across.axis.count * BD_RGB, wide = file->width * BD_RGB;
    r->capacity = BD_MIN(file->height, 2 * (r->down.most_taps + BD_BAND_ROWS));
    r->window = carve(memory, &used, r->capacity * (is_sideways ? wide : narrow));
    r->lowered = carve(memory, &used, is_sideways ? r->down.axis.count * wide : 0);
    r->turned = carve(memory, &used, wide * BD_BAND_ROWS);
    r->narrowed = carve(memory, &used, narrow * BD_BAND_ROWS);
    return used;
}

size_t bd_image_resample_bytes(const bd_image_file *file, const bd_resize *resize)
{
    return lay_out(&(resampler){0}, file, resize, NULL) +
           (size_t)(resize->y.count * resize->x.count * BD_RGB) + file->scratch_bytes + file->library_bytes;
}

/* `x` has `rows` of `size` bytes that lie `stride` apart, and `out` is dense. */
static bd_status transpose(const uint8_t *x, int64_t rows, int64_t size, int64_t stride, uint8_t *out,
                           nd_context *ctx)
{
    nd_array from = nd_borrow((uint8_t *)x, ND_U8, ND_SHAPE(size, rows));
    nd_array to = nd_borrow(out, ND_U8, ND_SHAPE(size, rows));
    from.strides[0] = 1;
    from.strides[1] = stride;
    return nd_copy(&from, &to, ND_HOST(ctx->err));
}

/* A band is turned first, so that the kernel weighs whole vectors here too. */
static bd_status go_across(const resampler *r, const uint8_t *rows, int64_t stride, int64_t count,
                           uint8_t *out, nd_context *ctx)
{
    const pass *p = &r->across;
    int64_t column_bytes = BD_RGB * count;
    BD_TRY(transpose(rows, count, r->columns * BD_RGB, stride, r->turned, ctx));
    for (int64_t i = 0; i < p->axis.count; i++)
        nd_resize_current()->weigh_bytes(r->turned + (p->spans[i].first - r->left) * column_bytes,
                                         column_bytes, p->weights + i * p->most_taps, p->spans[i].count,
                                         r->narrowed + i * column_bytes);
    return transpose(r->narrowed, p->axis.count * BD_RGB, count, count, out, ctx);
}

/* Makes the rows whose taps have all arrived. */
static void go_down(resampler *r)
{
    const pass *p = &r->down;
    for (; r->made < p->axis.count; r->made++) {
        span taps = p->spans[r->made];
        if (taps.first + taps.count > r->top + r->held)
            return;
        nd_resize_current()->weigh_bytes(r->window + (taps.first - r->top) * r->row_bytes, r->row_bytes,
                                         p->weights + r->made * p->most_taps, taps.count,
                                         r->lowered + r->made * r->row_bytes);
    }
}

/* Drops the rows above `needed` if `count` more from `first` on would not fit, or would leave a gap. */
static void slide_window(resampler *r, int64_t needed, int64_t first, int64_t count)
{
    if (needed >= first) {
        r->top = first;
        r->held = 0;
    } else if (r->held + count > r->capacity) {
        r->held = first - needed;
        memmove(r->window, r->window + (needed - r->top) * r->row_bytes, (size_t)(r->held * r->row_bytes));
        r->top = needed;
    }
}

static bd_status take_rows(bd_row_sink *sink, const uint8_t *rows, int64_t first, int64_t count,
                           nd_context *ctx)
{
    resampler *r = (resampler *)sink;
    if (r->made == r->down.axis.count || r->down.spans[r->made].first >= first + count)
        return BD_OK;
    slide_window(r, r->down.spans[r->made].first, first, count);
    uint8_t *room = r->window + r->held * r->row_bytes;
    int64_t stride = r->across.extent * BD_RGB;
    rows += r->left * BD_RGB;
    for (int64_t y = 0; y < count && r->goes_down_first; y++)
        memcpy(room + y * r->row_bytes, rows + y * stride, (size_t)r->row_bytes);
    if (!r->goes_down_first)
        BD_TRY(go_across(r, rows, stride, count, room, ctx));
    r->held += count;
    go_down(r);
    return BD_OK;
}

static void mirror(nd_array *image, int axis)
{
    image->data = (uint8_t *)image->data + (image->shape.dims[axis] - 1) * image->strides[axis];
    image->strides[axis] *= -1;
}

bd_status bd_image_resample(const bd_image_file *file, const bd_resize *resize, nd_array *out,
                            nd_context *ctx)
{
    resampler r;
    ND_AUTO scratch = {0}, stored = {0};
    BD_TRY(nd_empty(ND_U8, ND_SHAPE((int64_t)lay_out(&r, file, resize, NULL)), ND_C, &scratch, ctx));
    lay_out(&r, file, resize, scratch.data);
    int64_t height = r.down.axis.count, width = r.across.axis.count;
    BD_TRY(nd_empty(ND_U8, ND_SHAPE(height, width, BD_RGB), ND_C, &stored, ctx));
    fill_pass(&r.across, resize->filter);
    fill_pass(&r.down, resize->filter);
    r.sink.take = take_rows;
    r.left = r.across.spans[0].first;
    r.columns = r.across.spans[width - 1].first + r.across.spans[width - 1].count - r.left;
    r.row_bytes = (r.goes_down_first ? r.columns : width) * BD_RGB;
    r.lowered = r.goes_down_first ? r.lowered : stored.data;

    BD_TRY(bd_image_decode(file, &r.sink, ctx));
    for (int64_t y = 0; y < height && r.goes_down_first; y += BD_BAND_ROWS)
        BD_TRY(go_across(&r, r.lowered + y * r.row_bytes, r.row_bytes, BD_MIN(height - y, BD_BAND_ROWS),
                         (uint8_t *)stored.data + y * width * BD_RGB, ctx));

    if (r.down.is_mirrored)
        mirror(&stored, 0);
    if (r.across.is_mirrored)
        mirror(&stored, 1);
    *out = bd_image_is_sideways(file) ? nd_borrow_swapped(&stored, 0, 1) : stored;
    out->buffer = nd_buffer_retain(stored.buffer);
    return BD_OK;
}
