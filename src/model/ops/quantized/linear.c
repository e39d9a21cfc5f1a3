/* Conversions between floats and quantised integers. */
#include "core/nn/quantize/quantize.h"
#include "core/ops/elementwise.h"
#include "model/graph/types.h"
#include "model/ops/quantized/quantized.h"

#define QUANTIZED_TYPES (BD_BYTE_TYPES | ND_TYPE(ND_U16) | ND_TYPE(ND_I16))

typedef struct linear_state {
    int64_t axis, block_size;
    int narrow_bits; /* of the result */
} linear_state;

static bd_status prepare_grid(bd_node *node, bd_error *err)
{
    linear_state *state = node->state;
    *state = (linear_state){bd_attr_int(node, "axis", 1), bd_attr_int(node, "block_size", 0),
                            node->outputs[0]->narrow_bits};
    if (state->block_size < 0)
        return bd_fail(err, BD_INVALID, "attribute 'block_size' is negative");
    return bd_expect_dtype(node, 1, ND_TYPE(ND_F32), err);
}

/* Leaves *dtype alone if the attribute is absent or 0. */
static bd_status read_dtype(const bd_node *node, const char *name, uint32_t allowed, nd_dtype *dtype,
                            bd_error *err)
{
    int64_t code = bd_attr_int(node, name, 0);
    if (code && bd_onnx_dtype(code, dtype, err) != BD_OK)
        return bd_error_prefix(err, "attribute '%s'", name);
    if (!(ND_TYPE(*dtype) & allowed))
        return bd_fail(err, BD_UNSUPPORTED, "%s %s is not supported", name, nd_dtype_name(*dtype));
    return BD_OK;
}

static bd_status prepare_quantize(bd_node *node, bd_error *err)
{
    nd_dtype *dtype = &node->outputs[0]->dtype;
    *dtype = bd_node_input(node, 2) ? node->inputs[2]->dtype : ND_U8;
    int given_bits = bd_node_input(node, 2) ? node->inputs[2]->narrow_bits : 0;
    int *bits = &node->outputs[0]->narrow_bits;
    *bits = given_bits;
    int64_t code = bd_attr_int(node, "output_dtype", 0);
    if (code && bd_onnx_held_dtype(code, dtype, bits, err) != BD_OK)
        return bd_error_prefix(err, "attribute 'output_dtype'");
    if (!(ND_TYPE(*dtype) & QUANTIZED_TYPES))
        return bd_fail(err, BD_UNSUPPORTED, "output_dtype %s is not supported", nd_dtype_name(*dtype));
    if (bd_node_input(node, 2) && *bits != given_bits)
        return bd_fail(err, BD_INVALID, "output_dtype is not the zero point's type");
    BD_TRY(read_dtype(node, "precision", ND_TYPE(ND_F32), &(nd_dtype){ND_F32}, err));
    BD_TRY(bd_expect_dtype(node, 2, ND_TYPE(*dtype), err));
    return prepare_grid(node, err);
}

static bd_status prepare_dequantize(bd_node *node, bd_error *err)
{
    node->outputs[0]->dtype = ND_F32;
    uint32_t computed_as_f32 = ND_TYPE(ND_F32) | ND_TYPE(ND_F16) | ND_TYPE(ND_BF16);
    BD_TRY(read_dtype(node, "output_dtype", computed_as_f32, &(nd_dtype){ND_F32}, err));
    BD_TRY(bd_expect_alike_integers(node, 0, 2, err));
    return prepare_grid(node, err);
}

static nd_grid grid_of(const bd_node *node, const nd_array *in)
{
    const linear_state *state = node->state;
    nd_grid grid = {&in[1], bd_optional(node, in, 2)};
    if (nd_count(grid.scale) != 1) {
        grid.axis = (int)(state->axis < 0 ? state->axis + in[0].shape.rank : state->axis);
        grid.block_size = state->block_size;
    }
    return grid;
}

static bd_status infer_linear(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    const linear_state *state = node->state;
    const nd_array *zero_point = bd_optional(node, in, 2);
    out[0].shape = in[0].shape;
    if (nd_count(&in[1]) == 1)
        return bd_expect_single(zero_point, "the zero point", err);
    int axis;
    BD_TRY(bd_axis(state->axis, in[0].shape.rank, &axis, err));
    nd_shape shape = *ND_SHAPE(in[0].shape.dims[axis]);
    if (state->block_size) {
        shape = in[0].shape;
        shape.dims[axis] = bd_ceil_div(shape.dims[axis], state->block_size);
    }
    BD_TRY(bd_expect_shape(&in[1], "the scale", &shape, err));
    return bd_expect_shape(zero_point, "the zero point", &shape, err);
}

static void stack_linear(const bd_node *node, const nd_array *in, const nd_array *out BD_UNUSED,
                         bd_stacking *stacking)
{
    nd_grid grid = grid_of(node, in);
    stacking->leading = nd_count(grid.scale) == 1 ? in[0].shape.rank : grid.block_size ? 0 : grid.axis;
}

static bd_status run_quantize(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    nd_grid grid = grid_of(node, in);
    BD_TRY(nd_quantize_linear(&in[0], &grid, &out[0], ctx));
    int bits = ((const linear_state *)node->state)->narrow_bits;
    if (!bits)
        return BD_OK;
    int8_t lowest = (int8_t)(out[0].dtype == ND_I8 ? -(1 << (bits - 1)) : 0);
    nd_array low = nd_borrow(&lowest, out[0].dtype, ND_SCALAR);
    nd_array high = nd_borrow(&(int8_t){(int8_t)(lowest + (1 << bits) - 1)}, out[0].dtype, ND_SCALAR);
    return nd_clip(&out[0], &low, &high, &out[0], ctx);
}

static bd_status run_dequantize(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    nd_grid grid = grid_of(node, in);
    return nd_dequantize_linear(&in[0], &grid, &out[0], ctx);
}

static bd_status prepare_dynamic(bd_node *node, bd_error *err BD_UNUSED)
{
    node->outputs[0]->dtype = node->outputs[2]->dtype = ND_U8;
    node->outputs[1]->rank = node->outputs[2]->rank = 0;
    return BD_OK;
}

static bd_status infer_dynamic(const bd_node *node BD_UNUSED, const nd_array *in, nd_array *out,
                               bd_error *err BD_UNUSED)
{
    out[0].shape = in[0].shape;
    out[1].shape = out[2].shape = *ND_SCALAR;
    return BD_OK;
}

/* The scale covers a whole request, so this never stacks. */
static bd_status run_dynamic(const bd_node *node BD_UNUSED, const nd_array *in, nd_array *out,
                             nd_context *ctx)
{
    nd_quantization chosen;
    BD_TRY(nd_quantization_choose(&in[0], &chosen, ctx->err));
    *(float *)out[1].data = chosen.scale;
    *(uint8_t *)out[2].data = (uint8_t)chosen.zero_point;
    return nd_quantize(&in[0], chosen, &out[0], ctx);
}

#define LINEAR_FIELDS                                                                                        \
    .inputs = {2, 3}, .note = "also 2-bit and 4-bit integers; no 4-bit or 8-bit floats",                     \
    .flags = BD_OP_KEEPS_RANK, .state_size = sizeof(linear_state), .infer = infer_linear,                    \
    .stacking = stack_linear

static bd_status prepare_alias(bd_node *node, bd_error *err);

/* `saturate` matters only to 8-bit floats. */
static const bd_operator operators[] = {
    {.name = "QuantizeLinear",
     LINEAR_FIELDS,
     .since_opset = 10,
     .dtypes = ND_TYPE(ND_F32) | ND_TYPE(ND_I32),
     .attributes = "axis:i block_size:i output_dtype:i precision:i saturate:i",
     .prepare = prepare_quantize,
     .run = run_quantize},
    {.name = "DequantizeLinear",
     LINEAR_FIELDS,
     .since_opset = 10,
     .dtypes = QUANTIZED_TYPES | ND_TYPE(ND_I32),
     .attributes = "axis:i block_size:i output_dtype:i",
     .prepare = prepare_dequantize,
     .run = run_dequantize},
    {.name = "DynamicQuantizeLinear",
     .since_opset = 11,
     .inputs = {1, 1},
     .outputs = {3, 3},
     .dtypes = ND_TYPE(ND_F32),
     .flags = BD_OP_KEEPS_RANK,
     .prepare = prepare_dynamic,
     .infer = infer_dynamic,
     .run = run_dynamic},
    {.name = "QuantizeLinear",
     LINEAR_FIELDS,
     .domain = BD_MICROSOFT_DOMAIN,
     .dtypes = ND_TYPE(ND_F32),
     .attributes = "axis:i",
     .prepare = prepare_alias,
     .run = run_quantize},
    {.name = "DequantizeLinear",
     LINEAR_FIELDS,
     .domain = BD_MICROSOFT_DOMAIN,
     .dtypes = QUANTIZED_TYPES | ND_TYPE(ND_I32),
     .attributes = "axis:i",
     .prepare = prepare_alias,
     .run = run_dequantize},
};

/* onnxruntime's pair are ONNX's under another name, so the passes get those. */
static bd_status prepare_alias(bd_node *node, bd_error *err)
{
    node->op = &operators[node->op->run == run_dequantize];
    return node->op->prepare(node, err);
}

BD_OPERATOR_FAMILY(bd_linear_quantization_family, operators);
