/* Resize and Upsample: their attributes and shapes. */
#include <math.h>

#include "core/nn/resize/resize.h"
#include "core/ops/elementwise.h"
#include "model/ops/tensor/tensor.h"

/* Each list of names begins with the default, and has the order of its enum. */
static const char *const modes[] = {"nearest", "linear", "cubic", NULL};

static const char *const transforms[] = {
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
    "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize", NULL};

static const char *const roundings[] = {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil", NULL};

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
};

typedef struct resize_state {
    nd_resize_method method;
    int policy;
} resize_state;

static bd_status resize_prepare(bd_node *node, bd_error *err)
{
    nd_resize_method *state = node->state;
    BD_TRY(bd_attr_choice(node, "mode", modes, &state->mode, err));
    BD_TRY(bd_attr_choice(node, "coordinate_transformation_mode", transforms, &state->transform, err));
    BD_TRY(bd_attr_choice(node, "nearest_mode", roundings, &state->rounding, err));
    BD_TRY(bd_attr_choice(node, "keep_aspect_ratio_policy", policies, &((resize_state *)node->state)->policy,
                          err));
    state->antialias = bd_attr_int(node, "antialias", 0) != 0;
    state->excludes_outside = bd_attr_int(node, "exclude_outside", 0) != 0;
    state->cubic_a = bd_attr_float(node, "cubic_coeff_a", -0.75F);
    state->outside_value = bd_attr_float(node, "extrapolation_value", 0);
    if (node->op->since_opset < 11) {
        state->transform = ND_COORDINATES_ASYMMETRIC;
        state->rounding = ND_NEAREST_BY_SCALE;
    }
    if (bd_attr_int(node, "to_float", 0))
        node->outputs[0]->dtype = ND_F32;
    BD_TRY(bd_expect_dtype(node, ROI, ND_FLOATS, err));
    BD_TRY(bd_expect_dtype(node, SCALES, ND_FLOATS, err));
    return state->mode == ND_RESIZE_NEAREST ? BD_OK : bd_expect_dtype(node, 0, ND_NUMBERS, err);
}

/* The first convergent of x's continued fraction that rounds to x: 0.6F stands for 3/5, and is not quite
 * that. */
static nd_fraction fraction_of(float x)
{
    if (!isfinite(x))
        return (nd_fraction){x, 1};
    nd_fraction before = {0, 1}, best = {1, 0};
    for (double dividend = fabsf(x), divisor = 1;
         divisor > 0 && (float)nd_fraction_value(best) != fabsf(x);) {
        double rest = fmod(dividend, divisor), term = round((dividend - rest) / divisor);
        nd_fraction next = {term * best.numerator + before.numerator,
                            term * best.denominator + before.denominator};
        before = best;
        best = next;
        dividend = divisor;
        divisor = rest;
    }
    return (nd_fraction){copysign(best.numerator, x), best.denominator};
}

/* Exporters pass an empty tensor for what they leave out. */
static const nd_array *unless_empty(const nd_array *a)
{
    return a && nd_count(a) > 0 ? a : NULL;
}

static float float_at(const nd_array *a, int64_t index)
{
    return a->dtype == ND_F32 ? ((const float *)a->data)[index] : (float)((const double *)a->data)[index];
}

static bd_status scale_span(nd_resize_span *axis, nd_fraction scale, double extent, bd_error *err)
{
    if (!(nd_fraction_value(scale) > 0 && extent < 0x1p62))
        return bd_fail(err, BD_INVALID, "cannot scale an extent of %" PRId64 " by %g", axis->from,
                       nd_fraction_value(scale));
    axis->scale = scale;
    axis->to = nd_fraction_value(scale) == 1 ? axis->from : (int64_t)extent;
    return BD_OK;
}

static bd_status apply_sizes(const nd_array *list, const bd_ints *axes, int policy, nd_resize_geometry *g,
                             bd_error *err)
{
    bd_ints sizes;
    BD_TRY(read_exactly(list, "sizes", axes->count, &sizes, err));
    nd_fraction common = {1, 1};
    for (int i = 0; i < axes->count; i++) {
        nd_resize_span *axis = &g->spans[axes->at[i]];
        if (sizes.at[i] < 0 || (axis->from == 0 && sizes.at[i] > 0))
            return bd_fail(err, BD_INVALID, "cannot resize an extent of %" PRId64 " to %" PRId64, axis->from,
                           sizes.at[i]);
        axis->to = sizes.at[i];
        axis->scale = axis->from ? (nd_fraction){(double)axis->to, (double)axis->from} : (nd_fraction){1, 1};
        if (i == 0 || (nd_fraction_value(axis->scale) < nd_fraction_value(common)) == (policy == NOT_LARGER))
            common = axis->scale;
    }
    for (int i = 0; i < axes->count && policy != STRETCH; i++) {
        nd_resize_span *axis = &g->spans[axes->at[i]];
        BD_TRY(
            scale_span(axis, common, round((double)axis->from * common.numerator / common.denominator), err));
    }
    return BD_OK;
}

static bd_status apply_region(const nd_array *region, const bd_ints *axes, nd_resize_geometry *g,
                              bd_error *err)
{
    BD_TRY(bd_expect_shape(region, "roi", ND_SHAPE(2L * axes->count), err));
    for (int i = 0; i < axes->count; i++) {
        nd_resize_span *axis = &g->spans[axes->at[i]];
        axis->start = fraction_of(float_at(region, i));
        axis->end = fraction_of(float_at(region, axes->count + i));
    }
    return BD_OK;
}

static bd_status apply_request(const bd_node *node, const nd_array *in, nd_resize_geometry *g, bd_error *err)
{
    bd_ints axes;
    BD_TRY(read_axes_or_all(bd_attr_array(node, "axes"), in[0].shape.rank, &axes, err));
    const nd_array *region = unless_empty(bd_optional(node, in, ROI));
    if (region && g->method->transform == ND_COORDINATES_CROP)
        BD_TRY(apply_region(region, &axes, g, err));

    size_t scales_input = node->op->since_opset < 11 ? 1 : SCALES;
    const nd_array *scales = unless_empty(bd_input_or_attr(node, in, scales_input, "scales"));
    const nd_array *sizes = unless_empty(bd_optional(node, in, SIZES));
    if (!scales == !sizes)
        return bd_fail(err, BD_INVALID, "expected either scales or sizes");
    if (sizes)
        return apply_sizes(sizes, &axes, ((const resize_state *)node->state)->policy, g, err);
    BD_TRY(bd_expect_shape(scales, "scales", ND_SHAPE(axes.count), err));
    for (int i = 0; i < axes.count; i++) {
        nd_resize_span *axis = &g->spans[axes.at[i]];
        float scale = float_at(scales, i);
        /* The extent is a product of floats, as in onnxruntime, since the rest of the model expects that
         * shape. */
        BD_TRY(scale_span(axis, fraction_of(scale), scale * (float)axis->from, err));
    }
    return BD_OK;
}

/* `sizes` knows only one member's leading extents. So an axis where it disagrees with `out`, which is
 * NULL until inferred, is one that members were stacked on, and stays as it is. */
static bd_status measure(const bd_node *node, const nd_array *in, const nd_array *out, nd_resize_geometry *g,
                         bd_error *err)
{
    *g = (nd_resize_geometry){.method = node->state};
    for (int i = 0; i < in[0].shape.rank; i++)
        g->spans[i] = (nd_resize_span){in[0].shape.dims[i], in[0].shape.dims[i], {1, 1}, {0, 1}, {1, 1}};
    BD_TRY(apply_request(node, in, g, err));
    for (int i = 0; i < in[0].shape.rank; i++) {
        nd_resize_span *axis = &g->spans[i];
        if (out && axis->to != out->shape.dims[i])
            continue;
        if (nd_fraction_value(axis->scale) != 1 || axis->to != axis->from ||
            nd_fraction_value(axis->start) != 0 || nd_fraction_value(axis->end) != 1)
            g->changed |= ND_AXIS(i);
    }
    return BD_OK;
}

static bd_status resize_infer(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    nd_resize_geometry g;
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
    nd_resize_geometry g;
    bd_error unused;
    /* A common scale would be worked out from the stack's extents. */
    if (measure(node, in, out, &g, &unused) == BD_OK &&
        ((const resize_state *)node->state)->policy == STRETCH)
        stacking->leading = axes_before(g.changed, in[0].shape.rank);
}

static bool resize_keeps_order(const bd_node *node, const nd_array *in, const nd_array *out)
{
    nd_resize_geometry g;
    bd_error unused;
    return in->dtype == out->dtype && measure(node, in, NULL, &g, &unused) == BD_OK && !g.changed;
}

/* As in onnxruntime, results are rounded if they are antialiased, and otherwise truncated. Bytes saturate. */
static bd_status resize_integers(const nd_resize_geometry *g, const nd_array *x, const nd_array *out,
                                 nd_context *ctx)
{
    bool are_bytes = nd_dtype_size(x->dtype) == 1;
    ND_AUTO wide = {0};
    ND_AUTO resized = {0};
    BD_TRY(nd_empty(are_bytes ? ND_F32 : ND_F64, &out->shape, ND_C, &resized, ctx));
    if (x->dtype != ND_U8)
        BD_TRY(nd_converted(x, resized.dtype, &wide, ctx));
    BD_TRY(nd_resize(g, x->dtype == ND_U8 ? x : &wide, &resized, ctx));
    if (g->method->antialias)
        BD_TRY(nd_unary(ND_ROUND, &resized, &resized, ctx));
    if (are_bytes) {
        BD_TRY(nd_scalar(ND_MAX, &resized, x->dtype == ND_U8 ? 0 : INT8_MIN, &resized, ctx));
        BD_TRY(nd_scalar(ND_MIN, &resized, x->dtype == ND_U8 ? UINT8_MAX : INT8_MAX, &resized, ctx));
    }
    return nd_cast(&resized, out, ctx);
}

static bd_status resize_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    nd_resize_geometry g;
    BD_TRY(measure(node, in, &out[0], &g, ctx->err));
    if (g.method->mode != ND_RESIZE_NEAREST && !(ND_TYPE(out[0].dtype) & ND_FLOATS))
        return resize_integers(&g, &in[0], &out[0], ctx);
    return nd_resize(&g, &in[0], &out[0], ctx);
}

#define RESIZING(onnx_name, since)                                                                           \
    .name = (onnx_name), .since_opset = (since), .dtypes = ND_NUMBERS | ND_TYPE(ND_BOOL),                    \
    .note = "BOOL only in nearest mode; extents up to 2^24", .flags = BD_OP_KEEPS_RANK,                      \
    .shape_inputs = ~BD_INPUT(0), .state_size = sizeof(resize_state), .prepare = resize_prepare,             \
    .infer = resize_infer, .stacking = resize_stacking, .keeps_order = resize_keeps_order, .run = resize_run

#define RESIZE_ATTRIBUTES                                                                                    \
    "mode:s coordinate_transformation_mode:s nearest_mode:s cubic_coeff_a:f exclude_outside:i "              \
    "extrapolation_value:f antialias:i axes:I keep_aspect_ratio_policy:s"

static const bd_operator operators[] = {
    {RESIZING("Upsample", 7), .inputs = {1, 1}, .attributes = "mode:s scales:F!"},
    {RESIZING("Upsample", 9), .inputs = {2, 2}, .attributes = "mode:s"},
    {RESIZING("Resize", 10), .inputs = {2, 2}, .attributes = "mode:s"},
    {RESIZING("Resize", 11), .inputs = {1, 4}, .attributes = RESIZE_ATTRIBUTES},
    /* The same for the passes, with axes at any opset, and from bytes to floats. */
    {RESIZING("Resize", 9), .domain = BD_INTERNAL_DOMAIN, .inputs = {1, 2},
     .attributes = "mode:s scales:F axes:I to_float:i"},
    {RESIZING("Resize", 11), .domain = BD_INTERNAL_DOMAIN, .inputs = {1, 4},
     .attributes = RESIZE_ATTRIBUTES " to_float:i"},
};

BD_OPERATOR_FAMILY(bd_resize_family, operators);
