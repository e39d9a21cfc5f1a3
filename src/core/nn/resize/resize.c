#include "core/nn/resize/resize.h"

#include <math.h>

#include "base/util.h"
#include "core/ops/copy.h"
#include "core/ops/index.h"
#include "core/profiler/record.h"

enum {
    TABLE_TAPS = 1 << 16, /* weights are worked out for about this many taps at a time */
    MAX_IMAGE_SIDE = 1 << 14,
    TILE = 16, /* neighbours summed side by side, so that the compiler can use vectors */
};

/* Sums `width` neighbouring outputs, each over its taps in order. */
#define DEFINE_BLEND(name, T)                                                                                \
    static inline __attribute__((always_inline)) void name(void *to, const void *from, int64_t stride,       \
                                                           const int64_t *sources, const void *weights,      \
                                                           int64_t taps, int width)                          \
    {                                                                                                        \
        T sums[TILE];                                                                                        \
        for (int i = 0; i < width; i++)                                                                      \
            sums[i] = 0;                                                                                     \
        for (int64_t tap = 0; tap < taps; tap++)                                                             \
            for (int i = 0; ((const T *)weights)[tap] != 0 && i < width; i++)                                \
                sums[i] += ((const T *)weights)[tap] * ((const T *)from)[sources[tap] * stride + i];         \
        for (int i = 0; i < width; i++)                                                                      \
            ((T *)to)[i] = sums[i]; /* NOLINT(bugprone-macro-parentheses) */                                 \
    }
DEFINE_BLEND(blend_f32, float)
DEFINE_BLEND(blend_f64, double)

typedef void blender(void *to, const void *from, int64_t stride, const int64_t *sources, const void *weights,
                     int64_t taps, int width);

static inline __attribute__((always_inline)) bd_status
resample_with(blender *blend, size_t size, const nd_array *x, int axis, int64_t first,
              const nd_array *sources, const nd_array *weights, const nd_array *out)
{
    int64_t outer = nd_count(out) ? nd_shape_span(&x->shape, 0, axis) : 0;
    int64_t inner = nd_shape_span(&x->shape, axis + 1, x->shape.rank);
    int64_t taps = weights->shape.dims[1];
    for (int64_t block = 0; block < outer; block++) {
        const char *from = (const char *)x->data + block * x->shape.dims[axis] * inner * size;
        char *to = (char *)out->data + (block * out->shape.dims[axis] + first) * inner * size;
        for (int64_t index = 0; inner == 1 && taps == 2 && index < weights->shape.dims[0]; index++)
            blend(to + index * size, from, 1, (const int64_t *)sources->data + 2 * index,
                  (const char *)weights->data + 2 * index * size, 2, 1);
        for (int64_t index = 0; (inner > 1 || taps > 2) && index < weights->shape.dims[0];
             index++, to += inner * size) {
            const int64_t *own_sources = (const int64_t *)sources->data + index * taps;
            const char *own_weights = (const char *)weights->data + index * taps * size;
            int64_t i = 0;
            for (; inner - i >= TILE; i += TILE)
                blend(to + i * size, from + i * size, inner, own_sources, own_weights, taps, TILE);
            for (; i < inner; i++)
                blend(to + i * size, from + i * size, inner, own_sources, own_weights, taps, 1);
        }
    }
    return BD_OK;
}

/* Index first + i of out's `axis` is the sum over t of weights[i,t] times index sources[i,t] of x's.
 * A weight of 0 takes nothing, even from a NaN. Weights have x's type, and sources are ND_I64 and in range.
 */
static bd_status resample(const nd_array *x, int axis, int64_t first, const nd_array *sources,
                          const nd_array *weights, const nd_array *out, nd_context *ctx)
{
    return ND_PROFILED(x->dtype == ND_F32
                           ? resample_with(blend_f32, sizeof(float), x, axis, first, sources, weights, out)
                           : resample_with(blend_f64, sizeof(double), x, axis, first, sources, weights, out),
                       ctx, "index", "resample", .in = {x}, .out = out);
}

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

/* The taps around `at`, `reach` on each side, with weights that add up to 1. */
static void weigh(const nd_resize_method *how, const nd_resize_span *axis, double at, double squeeze,
                  int64_t reach, int64_t *sources, double *weights)
{
    double total = 0;
    for (int64_t tap = 0; tap < 2 * reach; tap++) {
        int64_t source = (int64_t)floor(at) - reach + 1 + tap;
        sources[tap] = clamp_source(axis, source);
        bool counts = !how->excludes_outside || sources[tap] == source;
        weights[tap] = counts ? filter(how, ((double)source - at) * squeeze) : 0;
        total += weights[tap];
    }
    for (int64_t tap = 0; tap < 2 * reach && total != 0; tap++)
        weights[tap] /= total;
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

static bd_status interpolate_axis(const nd_resize_geometry *g, const nd_array *x, int index,
                                  const nd_array *out, nd_context *ctx)
{
    const nd_resize_method *how = g->method;
    const nd_resize_span *axis = &g->spans[index];
    double squeeze = how->antialias ? fmin(nd_fraction_value(axis->scale), 1) : 1;
    int64_t reach = (int64_t)ceil((how->mode == ND_RESIZE_CUBIC ? 2 : 1) / squeeze);
    int64_t step = bd_ceil_div(TABLE_TAPS, 2 * reach);
    for (int64_t first = 0; first < axis->to; first += step) {
        const nd_shape *table = ND_SHAPE(BD_MIN(step, axis->to - first), 2 * reach);
        ND_AUTO sources = {0};
        ND_AUTO exact = {0};
        ND_AUTO weights = {0};
        BD_TRY(nd_empty(ND_I64, table, ND_C, &sources, ctx));
        BD_TRY(nd_empty(ND_F64, table, ND_C, &exact, ctx));
        for (int64_t i = 0; i < table->dims[0]; i++) {
            double at = locate(how, axis, first + i);
            at = x->dtype == ND_F32 ? as_float32_places(how, axis, first + i, at) : at;
            weigh(how, axis, isnan(at) ? 0 : at, squeeze, reach, (int64_t *)sources.data + i * 2 * reach,
                  (double *)exact.data + i * 2 * reach);
        }
        BD_TRY(nd_converted(&exact, x->dtype, &weights, ctx));
        BD_TRY(resample(x, index, first, &sources, &weights, out, ctx));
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

bd_status nd_resize(const nd_resize_geometry *g, const nd_array *x, const nd_array *out, nd_context *ctx)
{
    if (g->method->mode == ND_RESIZE_NEAREST || !g->changed)
        return remap(g, x, nearest_source, out, ctx);

    bool crops = g->method->transform == ND_COORDINATES_CROP;
    ND_AUTO partial = nd_borrow(x->data, x->dtype, &x->shape);
    for (nd_axes left = g->changed; left;) {
        int axis = next_axis(g, left);
        left &= ~ND_AXIS(axis);
        if (!left && !crops)
            return interpolate_axis(g, &partial, axis, out, ctx);
        nd_shape shape = partial.shape;
        shape.dims[axis] = g->spans[axis].to;
        ND_AUTO source = partial;
        partial = (nd_array){0};
        BD_TRY(nd_empty(source.dtype, &shape, ND_C, &partial, ctx));
        BD_TRY(interpolate_axis(g, &source, axis, &partial, ctx));
    }
    return remap(g, &partial, inside_source, out, ctx);
}
