/* Operators that extend or crop each axis on its own. */
#include "core/ops/index.h"
#include "model/ops/tensor/tensor.h"

typedef enum pad_mode {
    PAD_CONSTANT,
    PAD_REFLECT,
    PAD_EDGE,
    PAD_WRAP,
} pad_mode;

/* What is added at the two ends of each axis. A negative amount crops, before anything is added. */
typedef struct margins {
    pad_mode mode;
    int64_t before[ND_MAX_RANK], after[ND_MAX_RANK];
    const nd_shape *shape; /* of the input */
} margins;

/* The variants differ only in how they give their margins. */
enum {
    PAD,
    TILE,
    CENTRE
};

typedef struct padding {
    pad_mode mode;
    double value; /* Pad's attribute, before opset 11 */
} padding;

static bd_status read_pads(const bd_node *node, const nd_array *in, margins *out, bd_error *err)
{
    bd_ints axes;
    bd_ints pads;
    BD_TRY(read_axes_or_all(bd_optional(node, in, 3), in[0].shape.rank, &axes, err));
    BD_TRY(read_exactly(bd_input_or_attr(node, in, 1, "pads"), "pads", 2 * axes.count, &pads, err));
    for (int i = 0; i < axes.count; i++) {
        out->before[axes.at[i]] = pads.at[i];
        out->after[axes.at[i]] = pads.at[axes.count + i];
    }
    return BD_OK;
}

static bd_status read_repeats(const bd_node *node BD_UNUSED, const nd_array *in, margins *out, bd_error *err)
{
    bd_ints repeats;
    BD_TRY(read_exactly(&in[1], "repeats", in[0].shape.rank, &repeats, err));
    for (int axis = 0; axis < repeats.count; axis++)
        if (repeats.at[axis] < 0 ||
            !bd_checked_mul(repeats.at[axis] - 1, in[0].shape.dims[axis], &out->after[axis]))
            return bd_fail(err, BD_INVALID, "cannot repeat axis %d %" PRId64 " times", axis,
                           repeats.at[axis]);
    return BD_OK;
}

static bd_status read_centred(const bd_node *node, const nd_array *in, margins *out, bd_error *err)
{
    bd_ints axes;
    nd_shape wanted;
    BD_TRY(read_axes_or_all(bd_attr_array(node, "axes"), in[0].shape.rank, &axes, err));
    BD_TRY(bd_expect_shape(&in[1], "shape", ND_SHAPE(axes.count), err));
    BD_TRY(read_shape(&in[1], &wanted, err));
    for (int i = 0; i < axes.count; i++) {
        int64_t growth = wanted.dims[i] - in[0].shape.dims[axes.at[i]];
        out->before[axes.at[i]] = growth / 2;
        out->after[axes.at[i]] = growth - growth / 2;
    }
    return BD_OK;
}

static bd_status pad_prepare(bd_node *node, bd_error *err)
{
    int mode;
    BD_TRY(bd_attr_choice(node, "mode", (const char *[]){"constant", "reflect", "edge", "wrap", NULL}, &mode,
                          err));
    *(padding *)node->state =
        (padding){node->op->variant == TILE ? PAD_WRAP : mode, bd_attr_float(node, "value", 0)};
    return bd_expect_alike(node, BD_INPUT(0) | BD_INPUT(2), err);
}

static bd_status read_margins(const bd_node *node, const nd_array *in, margins *out, bd_error *err)
{
    const padding *state = node->state;
    *out = (margins){.mode = state->mode, .shape = &in[0].shape};
    int variant = node->op->variant;
    return (variant == PAD ? read_pads : variant == TILE ? read_repeats : read_centred)(node, in, out, err);
}

/* What is left of an axis once it is cropped. */
static int64_t kept_extent(const margins *pads, int axis)
{
    return pads->shape->dims[axis] + BD_MIN(pads->before[axis], 0) + BD_MIN(pads->after[axis], 0);
}

static bd_status pad_infer(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    const int64_t limit = INT64_MAX / 4; /* so that no sum of margins and extents overflows */
    margins pads;
    BD_TRY(read_margins(node, in, &pads, err));
    if (bd_node_input(node, 2) && nd_count(&in[2]) > 0)
        BD_TRY(bd_expect_single(&in[2], "constant_value", err));
    out[0].shape = in[0].shape;
    for (int axis = 0; axis < in[0].shape.rank; axis++) {
        int64_t before = pads.before[axis];
        int64_t after = pads.after[axis];
        int64_t *extent = &out[0].shape.dims[axis];
        bool fits = BD_MAX(before, after) < limit && BD_MIN(before, after) > -limit && *extent < limit;
        *extent = fits ? *extent + before + after : -1;
        if (*extent < 0 || (*extent > 0 && pads.mode != PAD_CONSTANT && kept_extent(&pads, axis) <= 0))
            return bd_fail(err, BD_INVALID, "cannot extend axis %d of %s by %" PRId64 " and %" PRId64, axis,
                           nd_shape_text(&in[0].shape).text, before, after);
    }
    return BD_OK;
}

static nd_axes changed_axes(const margins *pads)
{
    nd_axes axes = 0;
    for (int axis = 0; axis < pads->shape->rank; axis++)
        if (pads->before[axis] || pads->after[axis])
            axes |= ND_AXIS(axis);
    return axes;
}

static void pad_stacking(const bd_node *node, const nd_array *in, const nd_array *out BD_UNUSED,
                         bd_stacking *stacking)
{
    margins pads;
    bd_error unused;
    if (read_margins(node, in, &pads, &unused) == BD_OK)
        stacking->leading = axes_before(changed_axes(&pads), in[0].shape.rank);
}

static bool pad_keeps_order(const bd_node *node, const nd_array *in, const nd_array *out BD_UNUSED)
{
    margins pads;
    bd_error unused;
    return read_margins(node, in, &pads, &unused) == BD_OK && !changed_axes(&pads);
}

static int64_t padded_source(const void *context, int axis, int64_t index)
{
    const margins *pads = context;
    int64_t kept = kept_extent(pads, axis);
    int64_t at = index - BD_MAX(pads->before[axis], 0);
    if (at < 0 || at >= kept) {
        if (pads->mode == PAD_CONSTANT)
            return -1;
        int64_t period = pads->mode == PAD_WRAP ? kept : BD_MAX(2 * kept - 2, 1);
        int64_t phase = (at % period + period) % period;
        if (pads->mode == PAD_EDGE)
            at = at < 0 ? 0 : kept - 1;
        else
            at = phase < kept ? phase : period - phase;
    }
    return at - BD_MIN(pads->before[axis], 0);
}

static bd_status pad_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    const padding *state = node->state;
    margins pads;
    BD_TRY(read_margins(node, in, &pads, ctx->err));
    nd_mapping mapping = {changed_axes(&pads), padded_source, &pads, .shifts = pads.before};
    float narrow_value = (float)state->value;
    if (bd_node_input(node, 2) && nd_count(&in[2]) > 0)
        mapping.fill = in[2].data;
    else if (state->value != 0)
        mapping.fill = in[0].dtype == ND_F32 ? (const void *)&narrow_value : &state->value;
    return nd_remap(&in[0], &mapping, &out[0], ctx);
}

#define PADDING(onnx_name, since, types)                                                                     \
    .name = (onnx_name), .since_opset = (since), .dtypes = (types), .flags = BD_OP_KEEPS_RANK,               \
    .shape_inputs = BD_INPUT(1) | BD_INPUT(3), .state_size = sizeof(padding), .prepare = pad_prepare,        \
    .infer = pad_infer, .keeps_order = pad_keeps_order, .device = BD_DEVICE_INDEXES, .run = pad_run

/* CenterCropPad does not stack: its shape may name the leading extents. */
static const bd_operator operators[] = {
    {PADDING("Pad", 2, ND_FLOATS), .inputs = {1, 1}, .attributes = "mode:s pads:I! value:f",
     .stacking = pad_stacking},
    {PADDING("Pad", 11, ND_ANY_TYPE), .inputs = {2, 4}, .attributes = "mode:s", .stacking = pad_stacking},
    {PADDING("Tile", 6, ND_ANY_TYPE), .inputs = {2, 2}, .variant = TILE, .stacking = pad_stacking},
    {PADDING("CenterCropPad", 18, ND_ANY_TYPE), .inputs = {2, 2}, .attributes = "axes:I", .variant = CENTRE},
};

BD_OPERATOR_FAMILY(bd_pad_family, operators);
