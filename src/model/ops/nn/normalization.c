/* Batch, instance, group, layer and RMS normalisation. */
#include "core/nn/norm/norm.h"
#include "core/ops/copy.h"
#include "core/ops/formula.h"
#include "model/ops/nn/shapes.h"
#include "model/ops/nn/stages.h"
#include "model/ops/nn/statistics.h"

typedef struct norm_state {
    float epsilon;
    int64_t axis, groups;
} norm_state;

static bd_status prepare_norm(bd_node *node, bd_error *err)
{
    *(norm_state *)node->state =
        (norm_state){bd_attr_float(node, "epsilon", 1e-5F), bd_attr_int(node, "axis", -1),
                     bd_attr_int(node, "num_groups", 0)};
    for (size_t i = 1; i < node->output_count; i++)
        if (node->outputs[i])
            node->outputs[i]->dtype = ND_F32;
    if (bd_attr_int(node, "stash_type", 1) != 1 && node->output_count > 1)
        return bd_fail(err, BD_UNSUPPORTED,
                       "a mean or deviation output is supported only with 'stash_type' 1, float");
    return bd_prepare_alike(node, err);
}

static bd_status prepare_batch(bd_node *node, bd_error *err)
{
    ((norm_state *)node->state)->epsilon = bd_attr_float(node, "epsilon", 1e-5F);
    if (bd_attr_int(node, "training_mode", 0)) {
        node->op = &bd_measuring_batch_norm;
        return bd_prepare_alike(node, err);
    }
    if (node->output_count > 1)
        return bd_fail(err, BD_UNSUPPORTED,
                       "running statistics are supported only with training_mode; export for inference");
    for (size_t i = 1; i < node->input_count; i++)
        BD_TRY(bd_expect_dtype(node, i, ND_FLOATS, err));
    return BD_OK;
}

/* For an input with its channels second, and parameters of `length` values each. */
static bd_status infer_with_vectors(const bd_node *node, const nd_array *in, nd_array *out, int64_t length,
                                    bd_error *err)
{
    for (size_t i = 1; i < node->input_count; i++)
        if (in[i].shape.rank != 1 || in[i].shape.dims[0] != length)
            return bd_fail(err, BD_INVALID, "the input has shape %s, which does not suit '%s' of shape %s",
                           nd_shape_text(&in[0].shape).text, node->inputs[i]->name,
                           nd_shape_text(&in[i].shape).text);
    return bd_infer_same(node, in, out, err);
}

static bd_status infer_per_channel(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    BD_TRY(bd_expect_rank(&in[0], "the input", 2, ND_MAX_RANK, err));
    return infer_with_vectors(node, in, out, in[0].shape.dims[1], err);
}

/* With `spatial` 0, each element of an example has its own statistics. */
static bd_status infer_batch(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    if (bd_attr_int(node, "spatial", 1) || in[1].shape.rank < 2)
        return infer_per_channel(node, in, out, err);
    BD_TRY(bd_expect_rank(&in[0], "the input", 2, ND_MAX_RANK, err));
    nd_shape example = {in[0].shape.rank - 1};
    for (int axis = 0; axis < example.rank; axis++)
        example.dims[axis] = in[0].shape.dims[axis + 1];
    for (size_t i = 1; i < node->input_count; i++)
        BD_TRY(bd_expect_shape(&in[i], node->inputs[i]->name, &example, err));
    return bd_infer_same(node, in, out, err);
}

static bd_status scale_channels(const nd_array *x, const nd_array *scale, const nd_array *shift,
                                const nd_array *out, nd_context *ctx)
{
    nd_array scales = nd_borrow_along(scale, 1, x->shape.rank);
    nd_array shifts = nd_borrow_along(shift, 1, x->shape.rank);
    return nd_scale_shift(x, &scales, &shifts, out, ctx);
}

static bd_status run_batch(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    ND_AUTO scale = {0};
    ND_AUTO shift = {0};
    float epsilon = ((const norm_state *)node->state)->epsilon;
    BD_TRY(nd_batch_norm_factors(&in[1], epsilon, in[0].dtype, &scale, &shift, ctx));
    return (scale.shape.rank > 1 ? nd_scale_shift : scale_channels)(&in[0], &scale, &shift, &out[0], ctx);
}

static bd_status infer_scale_shift(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    BD_TRY(nd_check_broadcast(&in[1], "the scale", &in[0].shape, err));
    return bd_infer_same(node, in, out, err);
}

static void scale_shift_formula(const bd_node *node, nd_formula *formula)
{
    nd_dtype dtype = node->outputs[0]->dtype;
    int scaled = nd_formula_add(formula, (nd_term){ND_TERM_BINARY, dtype, {0, 1}, ND_MUL});
    nd_formula_add(formula, (nd_term){ND_TERM_BINARY, dtype, {scaled, 2}, ND_ADD});
}

static bd_status run_scale_shift(const bd_node *node BD_UNUSED, const nd_array *in, nd_array *out,
                                 nd_context *ctx)
{
    return nd_scale_shift(&in[0], &in[1], &in[2], &out[0], ctx);
}

enum {
    EACH_CHANNEL,    /* instance normalisation */
    SCALED_BY_GROUP, /* group normalisation before opset 21 */
    SCALED_BY_CHANNEL,
};

static bd_status infer_group(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    int64_t groups = ((const norm_state *)node->state)->groups;
    BD_TRY(bd_expect_rank(&in[0], "the input", 2, ND_MAX_RANK, err));
    int64_t channels = in[0].shape.dims[1];
    if (groups < 1 || channels % groups)
        return bd_fail(err, BD_INVALID, "%" PRId64 " channels do not make %" PRId64 " groups", channels,
                       groups);
    return infer_with_vectors(node, in, out, node->op->variant == SCALED_BY_GROUP ? groups : channels, err);
}

static bd_status run_group(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    const norm_state *state = node->state;
    int64_t images = in[0].shape.dims[0];
    int64_t groups = node->op->variant == EACH_CHANNEL ? in[0].shape.dims[1] : state->groups;
    nd_array rows = nd_borrow_as(&in[0], ND_SHAPE(images, groups, nd_count(&in[0]) / images / groups));
    nd_array results = nd_borrow_as(&out[0], &rows.shape);
    BD_TRY(nd_layer_norm(&rows, &(nd_norm){1, state->epsilon}, &results, ctx));
    const nd_array *scaled = node->op->variant == SCALED_BY_CHANNEL ? &out[0] : &results;
    return scale_channels(scaled, &in[1], &in[2], scaled, ctx);
}

static bd_status infer_layer(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    int axis;
    BD_TRY(bd_axis(((const norm_state *)node->state)->axis, in[0].shape.rank, &axis, err));
    BD_TRY(nd_check_broadcast(&in[1], "the scale", &in[0].shape, err));
    BD_TRY(nd_check_broadcast(bd_optional(node, in, 2), "the bias", &in[0].shape, err));
    BD_TRY(bd_infer_same(node, in, out, err));
    for (size_t i = 1; i < node->output_count; i++)
        for (int reduced = axis; reduced < out[i].shape.rank; reduced++)
            out[i].shape.dims[reduced] = 1;
    return BD_OK;
}

static nd_norm describe(const bd_node *node, const nd_array *in)
{
    const norm_state *state = node->state;
    int64_t axes = state->axis < 0 ? -state->axis : in[0].shape.rank - state->axis;
    return (nd_norm){(int)axes, state->epsilon, node->op->variant, bd_optional(node, in, 1),
                     bd_optional(node, in, 2)};
}

static bool has_row_parameters(const nd_norm *norm, const nd_array *x)
{
    return nd_spans_row(norm->scale, x, norm->axes) && nd_spans_row(norm->bias, x, norm->axes);
}

static void stack_layer(const bd_node *node, const nd_array *in, const nd_array *out, bd_stacking *stacking)
{
    nd_norm norm = describe(node, in);
    if (nd_shape_equal(&in[0].shape, &out[0].shape) && has_row_parameters(&norm, &in[0]))
        stacking->leading = in[0].shape.rank - norm.axes;
}

/* Only the kernel is sure to finish once it has begun to overwrite its input. */
static bd_status normalize(const nd_array *x, const nd_norm *norm, const nd_array *out, nd_context *ctx)
{
    if (out->data != x->data ||
        (x->dtype == ND_F32 && !norm->mean && !norm->inverse_deviation && has_row_parameters(norm, x)))
        return nd_layer_norm(x, norm, out, ctx);
    ND_AUTO result = {0};
    BD_TRY(nd_empty(out->dtype, &out->shape, ND_C, &result, ctx));
    BD_TRY(nd_layer_norm(x, norm, &result, ctx));
    return nd_copy(&result, out, ctx);
}

static bd_status run_layer(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    nd_norm norm = describe(node, in);
    norm.mean = bd_optional_output(node, out, 1);
    norm.inverse_deviation = bd_optional_output(node, out, 2);
    return normalize(&in[0], &norm, &out[0], ctx);
}

static double fused_scratch(const bd_node *node, const nd_array *in, const nd_array *out)
{
    return nd_shape_equal(&in[0].shape, &out[0].shape) ? 0 : bd_stages_scratch(node, in);
}

static bd_status run_fused(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    nd_norm norm = describe(node, in);
    bool fits = nd_shape_equal(&in[0].shape, &out[0].shape);
    BD_TRY(bd_stages_run(node, in, out, fits, ctx));
    return fits ? normalize(&in[0], &norm, &out[0], ctx) : BD_OK;
}

#define NORM_FIELDS .dtypes = ND_FLOATS, .flags = BD_OP_KEEPS_RANK, .state_size = sizeof(norm_state)
#define GROUP_FIELDS                                                                                         \
    NORM_FIELDS, .inputs = {3, 3}, .prepare = prepare_norm, .stacking = bd_stack_examples,                   \
                 .device = BD_DEVICE_STACKS, .run = run_group
#define LAYER_FIELDS                                                                                         \
    NORM_FIELDS, .attributes = "axis:i epsilon:f stash_type:i",                                              \
                 .note = "statistics are kept in the input's precision, whatever stash_type says",           \
                 .prepare = prepare_norm, .infer = infer_layer, .stacking = stack_layer,                     \
                 .device = BD_DEVICE_STACKS, .in_place = BD_INPUT(0), .run = run_layer
#define FUSED_FIELDS                                                                                         \
    NORM_FIELDS, .domain = BD_INTERNAL_DOMAIN, .inputs = {1, 3}, .attributes = "axis:i epsilon:f stages:g!", \
                 .prepare = prepare_norm, .infer = bd_stages_infer, .stacking = stack_layer,                 \
                 .device = BD_DEVICE_STACKS, .scratch = fused_scratch, .in_place = BD_INPUT(0),              \
                 .run = run_fused

static const bd_operator operators[] = {
    {.name = "BatchNormalization",
     NORM_FIELDS,
     .since_opset = 7,
     .inputs = {5, 5},
     .outputs = {1, 3},
     .attributes = "epsilon:f momentum:f spatial:i training_mode:i",
     .note = "alone in training mode",
     .prepare = prepare_batch,
     .infer = infer_batch,
     .stacking = bd_stack_examples,
     .device = BD_DEVICE_STACKS,
     .run = run_batch},
    {.name = "InstanceNormalization",
     GROUP_FIELDS,
     .since_opset = 6,
     .attributes = "epsilon:f",
     .variant = EACH_CHANNEL,
     .infer = infer_per_channel},
    {.name = "GroupNormalization",
     GROUP_FIELDS,
     .since_opset = 18,
     .attributes = "epsilon:f num_groups:i!",
     .variant = SCALED_BY_GROUP,
     .infer = infer_group},
    {.name = "GroupNormalization",
     GROUP_FIELDS,
     .since_opset = 21,
     .attributes = "epsilon:f num_groups:i! stash_type:i",
     .variant = SCALED_BY_CHANNEL,
     .infer = infer_group},
    /* onnxruntime's optimiser writes this into models of any opset. */
    {.name = "LayerNormalization", LAYER_FIELDS, .inputs = {2, 3}, .outputs = {1, 3}},
    {.name = "RMSNormalization", LAYER_FIELDS, .since_opset = 23, .inputs = {2, 2}, .variant = true},
    /* onnxruntime's name for it, in models of any opset. */
    {.name = "SimplifiedLayerNormalization", LAYER_FIELDS, .inputs = {2, 2}, .variant = true},
    {.name = "LayerNormalization", FUSED_FIELDS},
    {.name = "RMSNormalization", FUSED_FIELDS, .variant = true},
    /* A batch normalisation with constant statistics. */
    {.name = "ScaleShift",
     .domain = BD_INTERNAL_DOMAIN,
     .inputs = {3, 3},
     .dtypes = ND_FLOATS,
     .flags = BD_OP_KEEPS_RANK,
     .in_place = BD_INPUT(0),
     .infer = infer_scale_shift,
     BD_BROADCASTING_FIELDS(TO_INPUT),
     .device = BD_DEVICE_LANES,
     .formula = scale_shift_formula,
     .run = run_scale_shift},
};
BD_OPERATOR_FAMILY(bd_normalization_family, operators);
