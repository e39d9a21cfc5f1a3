/* Operators that ONNX dropped in opset 10. Models converted from Caffe, Core ML and early Keras have them. */
#include "core/ops/elementwise.h"
#include "model/ops/tensor/tensor.h"

typedef struct factors {
    float alpha, beta;
} factors;

static bd_status factors_prepare(bd_node *node, bd_error *err BD_UNUSED)
{
    *(factors *)node->state = (factors){bd_attr_float(node, "alpha", bd_attr_float(node, "scale", 1)),
                                        bd_attr_float(node, "beta", 0)};
    return BD_OK;
}

static bd_status affine_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    const factors *state = node->state;
    return nd_unary_with(ND_AFFINE, state->alpha, state->beta, &in[0], &out[0], ctx);
}

/* alpha f(beta x), where f is the `variant`. */
static bd_status scaled_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    const factors *state = node->state;
    BD_TRY(nd_scalar(ND_MUL, &in[0], state->beta, &out[0], ctx));
    BD_TRY(nd_unary(node->op->variant, &out[0], &out[0], ctx));
    return nd_scalar(ND_MUL, &out[0], state->alpha, &out[0], ctx);
}

static bd_status scaler_infer(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    BD_TRY(bd_expect_rank(&in[0], "the input", 4, 4, err));
    BD_TRY(bd_expect_shape(bd_attr_array(node, "bias"), "bias", ND_SHAPE(in[0].shape.dims[1]), err));
    return bd_infer_same(node, in, out, err);
}

static bd_status scaler_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    BD_TRY(affine_run(node, in, out, ctx));
    const nd_array *bias = bd_attr_array(node, "bias");
    if (!bias)
        return BD_OK;
    nd_array per_channel = nd_borrow_along(bias, 1, 4);
    return nd_binary(ND_ADD, &out[0], &per_channel, &out[0], ctx);
}

/* `border` is left, top, right and bottom. `scale`, a height and a width, replaces the last two. */
static bd_status crop_infer(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    const nd_array *border = bd_attr_array(node, "border"), *size = bd_attr_array(node, "scale");
    BD_TRY(bd_expect_rank(&in[0], "the input", 4, 4, err));
    BD_TRY(bd_expect_shape(border, "border", ND_SHAPE(4), err));
    BD_TRY(bd_expect_shape(size, "scale", ND_SHAPE(2), err));
    out[0].shape = in[0].shape;
    for (int i = 0; i < 2; i++) {
        int64_t extent = in[0].shape.dims[2 + i], before = bd_int_at(border, 1 - i);
        int64_t other = size ? bd_int_at(size, i) : bd_int_at(border, 3 - i);
        if (before < 0 || other < 0 || other > extent - before)
            return bd_fail(err, BD_INVALID, "the crop does not fit in an input of shape %s",
                           nd_shape_text(&in[0].shape).text);
        out[0].shape.dims[2 + i] = size ? other : extent - before - other;
    }
    return BD_OK;
}

static bd_status crop_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    nd_array view = in[0];
    for (int i = 0; i < 2; i++)
        view = nd_borrow_range(&view, 2 + i, bd_int_at(bd_attr_array(node, "border"), 1 - i),
                               out[0].shape.dims[2 + i], 1);
    return nd_copy(&view, &out[0], ctx);
}

#define COMMON_FIELDS                                                                                        \
    .inputs = {1, 1}, .flags = BD_OP_KEEPS_RANK, .state_size = sizeof(factors), .prepare = factors_prepare
#define MAPPING_FIELDS                                                                                       \
    COMMON_FIELDS, .dtypes = ND_FLOATS, .in_place = BD_INPUT(0), .infer = bd_infer_same, BD_MAPPING_FIELDS

static const bd_operator operators[] = {
    {.name = "Affine", MAPPING_FIELDS, .attributes = "alpha:f beta:f", .run = affine_run},
    {.name = "Scale", MAPPING_FIELDS, .attributes = "scale:f", .run = affine_run},
    {.name = "ScaledTanh",
     MAPPING_FIELDS,
     .attributes = "alpha:f! beta:f!",
     .variant = ND_TANH,
     .run = scaled_run},
    {.name = "ParametricSoftplus",
     MAPPING_FIELDS,
     .attributes = "alpha:f! beta:f!",
     .variant = ND_SOFTPLUS,
     .run = scaled_run},
    {.name = "ImageScaler",
     COMMON_FIELDS,
     .dtypes = ND_TYPE(ND_F32),
     .attributes = "bias:F scale:f",
     .infer = scaler_infer,
     .stacking = bd_stack_examples,
     .run = scaler_run},
    {.name = "Crop",
     .inputs = {1, 1},
     .dtypes = ND_FLOATS,
     .attributes = "border:I! scale:I",
     .flags = BD_OP_KEEPS_RANK | BD_OP_PICKS,
     .infer = crop_infer,
     .stacking = bd_stack_examples,
     .run = crop_run},
};
BD_OPERATOR_FAMILY(bd_experimental_family, operators);
