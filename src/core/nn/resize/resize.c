#include "core/nn/resize/resize.h"

#include <math.h>
#include <string.h>

#include "base/util.h"
#include "core/nn/common/scratch.h"
#include "core/nn/resize/kernels.h"
#include "core/ops/copy.h"
#include "core/ops/index.h"
#include "core/profiler/record.h"

enum {
    TABLE_TAPS = 1 << 16, /* weights are worked out for about this many taps at a time */
    MAX_IMAGE_SIDE = 1 << 14,
    SHORTEST_BYTE_RUN = 32,
};

static double locate_in_region(const nd_resize_span *axis, double index)
{
    double last = (double)axis->from - 1, steps = (double)axis->to - 1;
    double start = axis->start.numerator * axis->end.denominator,
           end = axis->end.numerator * axis->start.denominator;
    double denominator = axis->start.denominator * axis->end.denominator;
    nd_fraction part = steps > 0 ? (nd_fraction){start * (steps - index) + end * index, denominator * steps}
                                 : (nd_fraction){start + end, 2 * denominator};
    bool is_inside = part.numerator >= 0 && part.numerator <= part.denominator;
    return is_inside || last == 0 ? part.numerator * last / part.denominator : NAN;
}

/* Where in the input an index of the output lies. NaN if a region of interest leaves the input. */
static double locate(const nd_resize_method *how, const nd_resize_span *axis, int64_t index)
{
    double at = (double)index, from = (double)axis->from, to = (double)axis->to;
    double up = axis->scale.numerator, down = axis->scale.denominator;
    double centred = (2 * at + 1) * down - up; /* over 2 * up */
    switch (how->transform) {
    case ND_COORDINATES_SYMMETRIC:
        return (centred + from * up - to * down) / (2 * up);
    case ND_COORDINATES_PYTORCH_HALF_PIXEL:
        return to > 1 ? centred / (2 * up) : 0;
    case ND_COORDINATES_ALIGN_CORNERS:
        return to > 1 ? at * (from - 1) / (to - 1) : 0;
    case ND_COORDINATES_ASYMMETRIC:
        return at * down / up;
    case ND_COORDINATES_TF_HALF_PIXEL:
        return (centred + up) / (2 * up);
    case ND_COORDINATES_CROP:
        return locate_in_region(axis, at);
    default:
        return centred / (2 * up);
    }
}

static int64_t clamp_source(const nd_resize_span *axis, int64_t source)
{
    return BD_MAX(0, BD_MIN(source, axis->from - 1));
}

static int64_t nearest_source(const void *context, int axis, int64_t index)
{
    const nd_resize_geometry *g = context;
    double at = locate(g->method, &g->spans[axis], index);
    if (isnan(at))
        return -1;
    int rounding = g->method->rounding;
    if (rounding == ND_NEAREST_BY_SCALE)
        rounding = nd_fraction_value(g->spans[axis].scale) < 1 ? ND_NEAREST_UP : ND_NEAREST_DOWN;
    double below = floor(at);
    double excess = at - below;
    bool goes_up = rounding == ND_NEAREST_UP ? excess > 0 : rounding != ND_NEAREST_DOWN && excess >= 0.5;
    if (rounding == ND_NEAREST_HALF_DOWN && excess == 0.5)
        goes_up = false;
    return clamp_source(&g->spans[axis], (int64_t)below + goes_up);
}

/* After interpolation every index stays where it is, unless it lay outside the input. */
static int64_t inside_source(const void *context, int axis, int64_t index)
{
    return nearest_source(context, axis, index) < 0 ? -1 : index;
}

static bd_status remap(const nd_resize_geometry *g, const nd_array *x,
                       int64_t (*source)(const void *, int, int64_t), const nd_array *out, nd_context *ctx)
{
    float value = g->method->outside_value;
    uint64_t element;
    nd_array narrow = nd_borrow(&value, ND_F32, ND_SCALAR);
    nd_array converted = nd_borrow(&element, x->dtype, ND_SCALAR);
    BD_TRY(nd_cast(&narrow, &converted, ctx));
    return nd_remap(x, &(nd_mapping){g->changed, source, g, &element}, out, ctx);
}

static double filter(const nd_resize_method *how, double distance)
{
    double x = fabs(distance);
    double a = how->cubic_a;
    if (how->mode == ND_RESIZE_LINEAR)
        return fmax(1 - x, 0);
    if (x <= 1)
        return ((a + 2) * x - (a + 3)) * x * x + 1;
    return x < 2 ? a * (((x - 5) * x + 8) * x - 4) : 0;
}

static double weight_of(const nd_resize_method *how, const nd_resize_span *axis, int64_t source, double at,
                        double squeeze)
{
    bool counts = !how->excludes_outside || clamp_source(axis, source) == source;
    return counts ? filter(how, ((double)source - at) * squeeze) : 0;
}

/* onnxruntime and PyTorch place an image's samples in float32. In a photograph that moves a result by up to
 * 1e-4, so it is followed, but not for a sample that falls on a pixel. */
static double as_float32_places(const nd_resize_method *how, const nd_resize_span *axis, int64_t index,
                                double at)
{
    bool is_half_pixel =
        how->transform == ND_COORDINATES_HALF_PIXEL || how->transform == ND_COORDINATES_PYTORCH_HALF_PIXEL;
    if (!is_half_pixel || at == floor(at) || axis->from > MAX_IMAGE_SIDE)
        return at;
    return ((float)index + 0.5F) / (float)nd_fraction_value(axis->scale) - 0.5F;
}

static double squeeze_of(const nd_resize_geometry *g, int axis)
{
    return g->method->antialias ? fmin(nd_fraction_value(g->spans[axis].scale), 1) : 1;
}

static int64_t taps_of(const nd_resize_geometry *g, int axis)
{
    return 2 * (int64_t)ceil((g->method->mode == ND_RESIZE_CUBIC ? 2 : 1) / squeeze_of(g, axis));
}

/* Makes the tables for `count` indices of an axis of x from `first` on. The taps lie around each index's
 * place, with weights that add up to 1. The caller releases *tables, on failure too. */
static bd_status tabulate(const nd_resize_geometry *g, const nd_array *x, int index, int64_t first,
                          int64_t count, nd_array *tables, nd_resampling *out, nd_context *ctx)
{
    const nd_resize_span *axis = &g->spans[index];
    bool is_wide = x->dtype == ND_F64;
    int64_t taps = taps_of(g, index);
    double squeeze = squeeze_of(g, index);
    BD_TRY(nd_empty(ND_I32, ND_SHAPE(is_wide ? 3 : 2, taps, count), ND_C, tables, ctx));
    int32_t *sources = (int32_t *)tables->data + nd_count(tables) - taps * count;
    *out = (nd_resampling){taps,
                           count,
                           sources,
                           tables->data,
                           axis->from,
                           nd_shape_span(&x->shape, index + 1, x->shape.rank),
                           x->dtype == ND_U8};
    for (int64_t i = 0; i < count; i++) {
        double at = locate(g->method, axis, first + i), total = 0;
        at = is_wide ? at : as_float32_places(g->method, axis, first + i, at);
        at = isnan(at) ? 0 : at;
        int64_t start = (int64_t)floor(at) - taps / 2 + 1;
        for (int64_t tap = 0; tap < taps; tap++)
            total += weight_of(g->method, axis, start + tap, at, squeeze);
        for (int64_t tap = 0; tap < taps; tap++) {
            double weight = weight_of(g->method, axis, start + tap, at, squeeze) / (total != 0 ? total : 1);
            sources[tap * count + i] = (int32_t)clamp_source(axis, start + tap);
            if (is_wide)
                ((double *)tables->data)[tap * count + i] = weight;
            else
                ((float *)tables->data)[tap * count + i] = (float)weight;
        }
    }
    return BD_OK;
}

static void resample_doubles(const nd_resampling *r, const double *x, int64_t begin, int64_t end, double *out)
{
    const double *weights = r->weights;
    for (int64_t i = begin; i < end; i++, out += r->inner) {
        for (int64_t c = 0; c < r->inner; c++)
            out[c] = 0;
        for (int64_t tap = i; tap < r->taps * r->count; tap += r->count)
            for (int64_t c = 0; weights[tap] != 0 && c < r->inner; c++)
                out[c] += weights[tap] * x[r->sources[tap] * r->inner + c];
    }
}

/* One axis of every line, or two neighbours. Then each item of the first goes on at once through the second.
 */
typedef struct resize_pass {
    const nd_array *x, *out;
    int axis;
    int64_t out_inner;           /* the elements of an item of the output */
    int64_t pitch;               /* from one of its pixels to the next */
    int64_t first;               /* the index that the tables begin with */
    nd_resampling along, within; /* `within` has no taps for one axis */
} resize_pass;

/* Makes one item, by way of the scratch: a line for the second axis, and one for pixels that lie apart. */
static void resample_item(const resize_pass *p, const void *from, int64_t i, float *scratch, int64_t pixel)
{
    const nd_resize_kernels *kernels = nd_resize_current();
    int last = p->out->shape.rank - 1;
    int64_t channels = p->out->shape.dims[last];
    float *out = (float *)p->out->data + pixel * p->pitch;
    float *made = p->pitch == channels ? out : scratch + (p->within.taps ? p->along.inner : 0);
    kernels->resample(&p->along, from, i, i + 1, p->within.taps ? scratch : made);
    if (p->within.taps)
        kernels->resample(&p->within, scratch, 0, p->within.count, made);
    for (int64_t at = 0; made != out && at < p->out_inner; at += channels, out += p->pitch)
        memcpy(out, made + at, (size_t)channels * sizeof(float));
}

static bd_status resample_items(const void *context, int64_t begin, int64_t end, void *scratch,
                                bd_error *err BD_UNUSED)
{
    const resize_pass *p = context;
    const nd_resampling *along = &p->along;
    int64_t channels = p->out->shape.dims[p->out->shape.rank - 1];
    for (int64_t line = begin / along->count, i = begin % along->count; begin < end; line++, i = 0) {
        int64_t stop = BD_MIN(along->count, i + end - begin);
        int64_t to = (line * p->out->shape.dims[p->axis] + p->first + i) * p->out_inner;
        const void *from =
            (const char *)p->x->data + line * along->extent * along->inner * nd_dtype_size(p->x->dtype);
        begin += stop - i;
        if (p->x->dtype == ND_F64)
            resample_doubles(along, from, i, stop, (double *)p->out->data + to);
        else if (!p->within.taps && p->pitch == channels)
            nd_resize_current()->resample(along, from, i, stop, (float *)p->out->data + to);
        else
            for (; i < stop; i++, to += p->out_inner)
                resample_item(p, from, i, scratch, to / channels);
    }
    return BD_OK;
}

static bd_status interpolate(const nd_resize_geometry *g, const nd_array *x, int axis, bool takes_next,
                             const nd_array *out, nd_context *ctx)
{
    int last = out->shape.rank - 1;
    int64_t channels = out->shape.dims[last];
    resize_pass pass = {x, out, axis, nd_shape_span(&out->shape, axis + 1, last + 1),
                        last ? out->strides[last - 1] : channels};
    int64_t scratch = (takes_next ? nd_shape_span(&x->shape, axis + 1, last + 1) : 0) +
                      (pass.pitch != channels ? pass.out_inner : 0);
    ND_AUTO next_tables = {0};
    if (takes_next)
        BD_TRY(tabulate(g, x, axis + 1, 0, g->spans[axis + 1].to, &next_tables, &pass.within, ctx));
    pass.within.reads_bytes = false;
    int64_t step = bd_ceil_div(TABLE_TAPS, taps_of(g, axis));
    for (; pass.first < g->spans[axis].to; pass.first += step) {
        ND_AUTO tables = {0};
        BD_TRY(nd_check_cancelled(ctx));
        BD_TRY(tabulate(g, x, axis, pass.first, BD_MIN(step, g->spans[axis].to - pass.first), &tables,
                        &pass.along, ctx));
        BD_TRY(nd_parallel_with_scratch(nd_shape_span(&x->shape, 0, axis) * pass.along.count,
                                        1 + pass.along.inner * pass.along.taps / 8,
                                        (size_t)scratch * sizeof(float), resample_items, &pass, ctx->err));
    }
    return BD_OK;
}

/* Axes that shrink go first, so that no partial result is larger than both the input and the output.
 * The largest pass gets the long runs: among those the first axis goes first, and among the others the last.
 */
static int next_axis(const nd_resize_geometry *g, nd_axes left)
{
    for (int axis = 0; axis < ND_MAX_RANK; axis++)
        if ((left & ND_AXIS(axis)) && g->spans[axis].to < g->spans[axis].from)
            return axis;
    return 31 - __builtin_clz(left);
}

/* Bytes are converted first, unless the first pass has long runs to convert as it goes. */
static bool takes_bytes(const nd_resize_geometry *g, const nd_array *x)
{
    return g->changed && g->method->transform != ND_COORDINATES_CROP &&
           nd_shape_span(&x->shape, next_axis(g, g->changed) + 1, x->shape.rank) >= SHORTEST_BYTE_RUN;
}

static bd_status resize_nearest(const nd_resize_geometry *g, const nd_array *x, const nd_array *out,
                                nd_context *ctx)
{
    if (x->dtype == out->dtype)
        return remap(g, x, nearest_source, out, ctx);
    ND_AUTO bytes = {0};
    BD_TRY(nd_empty(x->dtype, &out->shape, ND_C, &bytes, ctx));
    BD_TRY(remap(g, x, nearest_source, &bytes, ctx));
    return nd_cast(&bytes, out, ctx);
}

bd_status nd_resize(const nd_resize_geometry *g, const nd_array *x, const nd_array *out, nd_context *ctx)
{
    if (g->method->mode == ND_RESIZE_NEAREST || !g->changed || nd_count(out) == 0)
        return resize_nearest(g, x, out, ctx);

    bool crops = g->method->transform == ND_COORDINATES_CROP;
    ND_AUTO partial = nd_borrow(x->data, x->dtype, &x->shape);
    if (x->dtype != out->dtype && !takes_bytes(g, x))
        BD_TRY(nd_converted(x, out->dtype, &partial, ctx));
    for (nd_axes left = g->changed; left;) {
        int axis = next_axis(g, left);
        left &= ~ND_AXIS(axis);
        bool takes_next = left && next_axis(g, left) == axis + 1 && out->dtype == ND_F32 &&
                          g->spans[axis + 1].to * taps_of(g, axis + 1) <= TABLE_TAPS;
        nd_shape shape = partial.shape;
        for (int done = axis; done <= axis + takes_next; done++) {
            if (g->spans[done].from > INT32_MAX)
                return bd_fail(ctx->err, BD_TOO_LARGE, "cannot interpolate an axis of over %d elements",
                               INT32_MAX);
            shape.dims[done] = g->spans[done].to;
            left &= ~ND_AXIS(done);
        }
        ND_AUTO source = partial;
        partial = *out;
        partial.buffer = NULL;
        if (left || crops)
            BD_TRY(nd_empty(out->dtype, &shape, ND_C, &partial, ctx));
        BD_TRY(ND_PROFILED(interpolate(g, &source, axis, takes_next, &partial, ctx), ctx, "index", "resample",
                           .in = {&source}, .out = &partial));
    }
    return crops ? remap(g, &partial, inside_source, out, ctx) : BD_OK;
}
