/* Resize and Upsample. Scales are kept as fractions, and a coordinate is one division of whole numbers, so
 * that a sample on the border of two pixels lands exactly there and nearest_mode decides which it takes. */
#include <math.h>

#include "core/ops/index.h"
#include "model/ops/tensor/tensor.h"

/* Each enum follows its list of names, which begins with the default. */
static const char *const modes[] = {"nearest", "linear", "cubic", NULL};
enum {
    NEAREST,
    LINEAR,
    CUBIC
};

static const char *const transforms[] = {
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
    "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize", NULL};
enum {
    HALF_PIXEL,
    SYMMETRIC,
    PYTORCH_HALF_PIXEL,
    ALIGN_CORNERS,
    ASYMMETRIC,
    TF_HALF_PIXEL,
    CROP
};

static const char *const roundings[] = {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil", NULL};
enum {
    HALF_DOWN,
    HALF_UP,
    DOWN,
    UP,
    BY_SCALE /* before opset 11: down when enlarging, else up */
};

static const char *const policies[] = {"stretch", "not_larger", "not_smaller", NULL};
enum {
    STRETCH,
    NOT_LARGER,
    NOT_SMALLER
};

enum {
    ROI = 1,
    SCALES,
    SIZES
};

enum {
    MAX_EXTENT = 1 << 24, /* so that a double holds an index times a scale's denominator exactly */
    TABLE_TAPS = 1 << 16, /* weights are worked out for about this many taps at a time */
};

typedef struct method {
    int mode, transform, rounding, policy;
    bool antialias, excludes_outside;
    float cubic_a, outside_value;
} method;

static bd_status resize_prepare(bd_node *node, bd_error *err)
{
    method *state = node->state;
    BD_TRY(bd_attr_choice(node, "mode", modes, &state->mode, err));
    BD_TRY(bd_attr_choice(node, "coordinate_transformation_mode", transforms, &state->transform, err));
    BD_TRY(bd_attr_choice(node, "nearest_mode", roundings, &state->rounding, err));
    BD_TRY(bd_attr_choice(node, "keep_aspect_ratio_policy", policies, &state->policy, err));
    state->antialias = bd_attr_int(node, "antialias", 0) != 0;
    state->excludes_outside = bd_attr_int(node, "exclude_outside", 0) != 0;
    state->cubic_a = bd_attr_float(node, "cubic_coeff_a", -0.75F);
    state->outside_value = bd_attr_float(node, "extrapolation_value", 0);
    if (node->op->since_opset < 11) {
        state->transform = ASYMMETRIC;
        state->rounding = BY_SCALE;
    }
    BD_TRY(bd_expect_dtype(node, ROI, ND_FLOATS, err));
    BD_TRY(bd_expect_dtype(node, SCALES, ND_FLOATS, err));
    return state->mode == NEAREST ? BD_OK : bd_expect_dtype(node, 0, ND_FLOATS, err);
}

/* Both are whole numbers. */
typedef struct fraction {
    double numerator, denominator;
} fraction;

static double value_of(fraction f)
{
    return f.numerator / f.denominator;
}

/* The first convergent of x's continued fraction that rounds to x: 0.6F stands for 3/5, and is not quite
 * that. */
static fraction fraction_of(float x)
{
    if (!isfinite(x))
        return (fraction){x, 1};
    fraction before = {0, 1}, best = {1, 0};
    for (double dividend = fabsf(x), divisor = 1; divisor > 0 && (float)value_of(best) != fabsf(x);) {
        double rest = fmod(dividend, divisor), term = round((dividend - rest) / divisor);
        fraction next = {term * best.numerator + before.numerator,
                         term * best.denominator + before.denominator};
        before = best;
        best = next;
        dividend = divisor;
        divisor = rest;
    }
    return (fraction){copysign(best.numerator, x), best.denominator};
}

typedef struct span {
    int64_t from, to; /* the extents of the input and the output */
    fraction scale;
    fraction start, end; /* of the region of interest, as parts of the input */
} span;

typedef struct geometry {
    const method *method;
    span spans[ND_MAX_RANK];
    nd_axes changed;
} geometry;

/* Exporters pass an empty tensor for what they leave out. */
static const nd_array *unless_empty(const nd_array *a)
{
    return a && nd_count(a) > 0 ? a : NULL;
}

static float float_at(const nd_array *a, int64_t index)
{
    return a->dtype == ND_F32 ? ((const float *)a->data)[index] : (float)((const double *)a->data)[index];
}

static bd_status scale_span(span *axis, fraction scale, double extent, bd_error *err)
{
    if (!(value_of(scale) > 0 && extent < 0x1p62))
        return bd_fail(err, BD_INVALID, "cannot scale an extent of %" PRId64 " by %g", axis->from,
                       value_of(scale));
    axis->scale = scale;
    axis->to = value_of(scale) == 1 ? axis->from : (int64_t)extent;
    return BD_OK;
}

static bd_status apply_sizes(const nd_array *list, const bd_ints *axes, geometry *g, bd_error *err)
{
    bd_ints sizes;
    BD_TRY(read_exactly(list, "sizes", axes->count, &sizes, err));
    int policy = g->method->policy;
    fraction common = {1, 1};
    for (int i = 0; i < axes->count; i++) {
        span *axis = &g->spans[axes->at[i]];
        if (sizes.at[i] < 0 || (axis->from == 0 && sizes.at[i] > 0))
            return bd_fail(err, BD_INVALID, "cannot resize an extent of %" PRId64 " to %" PRId64, axis->from,
                           sizes.at[i]);
        axis->to = sizes.at[i];
        axis->scale = axis->from ? (fraction){(double)axis->to, (double)axis->from} : (fraction){1, 1};
        if (i == 0 || (value_of(axis->scale) < value_of(common)) == (policy == NOT_LARGER))
            common = axis->scale;
    }
    for (int i = 0; i < axes->count && policy != STRETCH; i++) {
        span *axis = &g->spans[axes->at[i]];
        BD_TRY(
            scale_span(axis, common, round((double)axis->from * common.numerator / common.denominator), err));
    }
    return BD_OK;
}

static bd_status apply_region(const nd_array *region, const bd_ints *axes, geometry *g, bd_error *err)
{
    BD_TRY(bd_expect_shape(region, "roi", ND_SHAPE(2L * axes->count), err));
    for (int i = 0; i < axes->count; i++) {
        span *axis = &g->spans[axes->at[i]];
        axis->start = fraction_of(float_at(region, i));
        axis->end = fraction_of(float_at(region, axes->count + i));
    }
    return BD_OK;
}

static bd_status apply_request(const bd_node *node, const nd_array *in, geometry *g, bd_error *err)
{
    bd_ints axes;
    BD_TRY(read_axes_or_all(bd_attr_array(node, "axes"), in[0].shape.rank, &axes, err));
    const nd_array *region = unless_empty(bd_optional(node, in, ROI));
    if (region && g->method->transform == CROP)
        BD_TRY(apply_region(region, &axes, g, err));

    size_t scales_input = node->op->since_opset < 11 ? 1 : SCALES;
    const nd_array *scales = unless_empty(bd_input_or_attr(node, in, scales_input, "scales"));
    const nd_array *sizes = unless_empty(bd_optional(node, in, SIZES));
    if (!scales == !sizes)
        return bd_fail(err, BD_INVALID, "expected either scales or sizes");
    if (sizes)
        return apply_sizes(sizes, &axes, g, err);
    BD_TRY(bd_expect_shape(scales, "scales", ND_SHAPE(axes.count), err));
    for (int i = 0; i < axes.count; i++) {
        span *axis = &g->spans[axes.at[i]];
        float scale = float_at(scales, i);
        /* The extent is a product of floats, as in onnxruntime, since the rest of the model expects that
         * shape. */
        BD_TRY(scale_span(axis, fraction_of(scale), scale * (float)axis->from, err));
    }
    return BD_OK;
}

/* `sizes` knows only one member's leading extents. So an axis where it disagrees with `out`, which is
 * NULL until inferred, is one that members were stacked on, and stays as it is. */
static bd_status measure(const bd_node *node, const nd_array *in, const nd_array *out, geometry *g,
                         bd_error *err)
{
    *g = (geometry){.method = node->state};
    for (int i = 0; i < in[0].shape.rank; i++)
        g->spans[i] = (span){in[0].shape.dims[i], in[0].shape.dims[i], {1, 1}, {0, 1}, {1, 1}};
    BD_TRY(apply_request(node, in, g, err));
    for (int i = 0; i < in[0].shape.rank; i++) {
        span *axis = &g->spans[i];
        if (out && axis->to != out->shape.dims[i])
            continue;
        if (value_of(axis->scale) != 1 || axis->to != axis->from || value_of(axis->start) != 0 ||
            value_of(axis->end) != 1)
            g->changed |= ND_AXIS(i);
    }
    return BD_OK;
}

static bd_status resize_infer(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    geometry g;
    BD_TRY(measure(node, in, NULL, &g, err));
    out[0].shape = in[0].shape;
    for (int axis = 0; axis < in[0].shape.rank; axis++) {
        int64_t extent = out[0].shape.dims[axis] = g.spans[axis].to;
        if ((g.changed & ND_AXIS(axis)) && extent > MAX_EXTENT)
            return bd_fail(err, BD_TOO_LARGE, "cannot resize axis %d to %" PRId64 "; the most is %d", axis,
                           extent, MAX_EXTENT);
    }
    return BD_OK;
}

static void resize_stacking(const bd_node *node, const nd_array *in, const nd_array *out,
                            bd_stacking *stacking)
{
    geometry g;
    bd_error unused;
    /* A common scale would be worked out from the stack's extents. */
    if (measure(node, in, out, &g, &unused) == BD_OK && g.method->policy == STRETCH)
        stacking->leading = axes_before(g.changed, in[0].shape.rank);
}

static double locate_in_region(const span *axis, double index)
{
    double last = (double)axis->from - 1, steps = (double)axis->to - 1;
    double start = axis->start.numerator * axis->end.denominator,
           end = axis->end.numerator * axis->start.denominator;
    double denominator = axis->start.denominator * axis->end.denominator;
    fraction part = steps > 0 ? (fraction){start * (steps - index) + end * index, denominator * steps}
                              : (fraction){start + end, 2 * denominator};
    bool is_inside = part.numerator >= 0 && part.numerator <= part.denominator;
    return is_inside || last == 0 ? part.numerator * last / part.denominator : NAN;
}

/* Where in the input an index of the output lies. NaN if a region of interest leaves the input. */
static double locate(const method *how, const span *axis, int64_t index)
{
    double at = (double)index, from = (double)axis->from, to = (double)axis->to;
    double up = axis->scale.numerator, down = axis->scale.denominator;
    double centred = (2 * at + 1) * down - up; /* over 2 * up */
    switch (how->transform) {
    case SYMMETRIC:
        return (centred + from * up - to * down) / (2 * up);
    case PYTORCH_HALF_PIXEL:
        return to > 1 ? centred / (2 * up) : 0;
    case ALIGN_CORNERS:
        return to > 1 ? at * (from - 1) / (to - 1) : 0;
    case ASYMMETRIC:
        return at * down / up;
    case TF_HALF_PIXEL:
        return (centred + up) / (2 * up);
    case CROP:
        return locate_in_region(axis, at);
    default:
        return centred / (2 * up);
    }
}

static int64_t clamp_source(const span *axis, int64_t source)
{
    return BD_MAX(0, BD_MIN(source, axis->from - 1));
}

static int64_t nearest_source(const void *context, int axis, int64_t index)
{
    const geometry *g = context;
    double at = locate(g->method, &g->spans[axis], index);
    if (isnan(at))
        return -1;
    int rounding = g->method->rounding;
    if (rounding == BY_SCALE)
        rounding = value_of(g->spans[axis].scale) < 1 ? UP : DOWN;
    double below = floor(at);
    double excess = at - below;
    bool goes_up = rounding == UP ? excess > 0 : rounding != DOWN && excess >= 0.5;
    if (rounding == HALF_DOWN && excess == 0.5)
        goes_up = false;
    return clamp_source(&g->spans[axis], (int64_t)below + goes_up);
}

/* After interpolation every index stays where it is, unless it lay outside the input. */
static int64_t inside_source(const void *context, int axis, int64_t index)
{
    return nearest_source(context, axis, index) < 0 ? -1 : index;
}

static bd_status remap(const geometry *g, const nd_array *x, int64_t (*source)(const void *, int, int64_t),
                       const nd_array *out, bd_error *err)
{
    float value = g->method->outside_value;
    uint64_t element;
    nd_array narrow = nd_borrow(&value, ND_F32, ND_SCALAR);
    BD_TRY(read_number(&narrow, "extrapolation_value", x->dtype, &element, err));
    return nd_remap(x, &(nd_mapping){g->changed, source, g, &element}, out, err);
}

static double filter(const method *how, double distance)
{
    double x = fabs(distance);
    double a = how->cubic_a;
    if (how->mode == LINEAR)
        return fmax(1 - x, 0);
    if (x <= 1)
        return ((a + 2) * x - (a + 3)) * x * x + 1;
    return x < 2 ? a * (((x - 5) * x + 8) * x - 4) : 0;
}

/* The taps around `at`, `reach` on each side, with weights that add up to 1. */
static void weigh(const method *how, const span *axis, double at, double squeeze, int64_t reach,
                  int64_t *sources, double *weights)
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

static bd_status interpolate_axis(const geometry *g, const nd_array *x, int index, const nd_array *out,
                                  bd_error *err)
{
    const method *how = g->method;
    const span *axis = &g->spans[index];
    double squeeze = how->antialias ? fmin(value_of(axis->scale), 1) : 1;
    int64_t reach = (int64_t)ceil((how->mode == CUBIC ? 2 : 1) / squeeze);
    int64_t step = bd_ceil_div(TABLE_TAPS, 2 * reach);
    for (int64_t first = 0; first < axis->to; first += step) {
        const nd_shape *table = ND_SHAPE(BD_MIN(step, axis->to - first), 2 * reach);
        ND_AUTO sources = {0};
        ND_AUTO exact = {0};
        ND_AUTO weights = {0};
        BD_TRY(nd_empty(ND_I64, table, ND_C, &sources, err));
        BD_TRY(nd_empty(ND_F64, table, ND_C, &exact, err));
        BD_TRY(nd_empty(x->dtype, table, ND_C, &weights, err));
        for (int64_t i = 0; i < table->dims[0]; i++) {
            double at = locate(how, axis, first + i);
            weigh(how, axis, isnan(at) ? 0 : at, squeeze, reach, (int64_t *)sources.data + i * 2 * reach,
                  (double *)exact.data + i * 2 * reach);
        }
        BD_TRY(nd_cast(&exact, &weights, err));
        BD_TRY(nd_resample(x, index, first, &sources, &weights, out, err));
    }
    return BD_OK;
}

/* Axes that shrink go first, so that no partial result is larger than both the input and the output.
 * Within each kind the last goes first, which leaves the long runs to the largest pass. */
static int next_axis(const geometry *g, nd_axes left)
{
    for (int axis = ND_MAX_RANK - 1; axis >= 0; axis--)
        if ((left & ND_AXIS(axis)) && g->spans[axis].to < g->spans[axis].from)
            return axis;
    return 31 - __builtin_clz(left);
}

static bd_status resize_run(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    geometry g;
    BD_TRY(measure(node, in, &out[0], &g, err));
    if (g.method->mode == NEAREST || !g.changed)
        return remap(&g, &in[0], nearest_source, &out[0], err);

    bool crops = g.method->transform == CROP;
    ND_AUTO partial = nd_borrow(in[0].data, in[0].dtype, &in[0].shape);
    for (nd_axes left = g.changed; left;) {
        int axis = next_axis(&g, left);
        left &= ~ND_AXIS(axis);
        if (!left && !crops)
            return interpolate_axis(&g, &partial, axis, &out[0], err);
        nd_shape shape = partial.shape;
        shape.dims[axis] = g.spans[axis].to;
        ND_AUTO source = partial;
        partial = (nd_array){0};
        BD_TRY(nd_empty(source.dtype, &shape, ND_C, &partial, err));
        BD_TRY(interpolate_axis(&g, &source, axis, &partial, err));
    }
    return remap(&g, &partial, inside_source, &out[0], err);
}

#define RESIZING(onnx_name, since)                                                                           \
    .name = (onnx_name), .since_opset = (since), .outputs = {1, 1}, .dtypes = ND_NUMBERS | ND_TYPE(ND_BOOL), \
    .note = "linear and cubic modes take floats only; extents up to 2^24", .flags = BD_OP_KEEPS_RANK,        \
    .shape_inputs = ~BD_INPUT(0), .state_size = sizeof(method), .prepare = resize_prepare,                   \
    .infer = resize_infer, .stacking = resize_stacking, .run = resize_run

static const bd_operator operators[] = {
    {RESIZING("Upsample", 7), .inputs = {1, 1}, .attributes = "mode:s scales:F!"},
    {RESIZING("Upsample", 9), .inputs = {2, 2}, .attributes = "mode:s"},
    {RESIZING("Resize", 10), .inputs = {2, 2}, .attributes = "mode:s"},
    {RESIZING("Resize", 11), .inputs = {1, 4},
     .attributes = "mode:s coordinate_transformation_mode:s nearest_mode:s cubic_coeff_a:f exclude_outside:i "
                   "extrapolation_value:f antialias:i axes:I keep_aspect_ratio_policy:s"},
};

BD_OPERATOR_FAMILY(bd_resize_family, operators);
