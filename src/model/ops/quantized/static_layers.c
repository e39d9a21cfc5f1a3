/* What the passes make of a statically quantised model. Values are float32 here; see byte_layer.c. */
#include "core/nn/quantize/quantize.h"
#include "model/ops/common.h"
#include "model/ops/nn/conv.h"
#include "model/ops/quantized/quantized.h"

static bd_status run_requantize(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    return nd_round_to(&in[0], bd_grid_of(node->inputs[1]), &out[0], ctx);
}

/* A layer's own bias comes before its rounding, so that one is taken out of the epilogue. */
static nd_int8_layer split_tail(const bd_node *node, const bd_member_call *call, const bd_tail *tail,
                                nd_epilogue *epilogue)
{
    const nd_array *bias = bd_node_constant(node, BD_LAYER_BIAS);
    *epilogue = bd_tail_epilogue(tail, call);
    if (bias)
        epilogue->bias = NULL;
    return (nd_int8_layer){bd_grid_of(node->inputs[BD_LAYER_INPUT_GRID]), bias,
                           bd_grid_of(node->inputs[BD_LAYER_OUTPUT_GRID]), tail->residual_grid};
}

static bd_status apply_dense(const bd_node *node, const bd_member_call *call, size_t count BD_UNUSED,
                             const bd_tail *tail, nd_context *ctx)
{
    nd_epilogue epilogue;
    nd_int8_layer layer = split_tail(node, call, tail, &epilogue);
    return nd_matmul_int8_layer(nd_buffer_data(bd_as_layer(node)->packed), call->in, &layer, &epilogue,
                                call->out, ctx);
}

static bd_status prepare_dense(bd_node *node, bd_error *err BD_UNUSED)
{
    return bd_layer_prepare_rows(node, apply_dense);
}

static bd_status apply_conv(const bd_node *node, const bd_member_call *call, size_t count BD_UNUSED,
                            const bd_tail *tail, nd_context *ctx)
{
    nd_pads pads;
    BD_TRY(bd_conv_layer_slide(node->state, &call->in->shape, &pads, &(nd_shape){0}, ctx->err));
    nd_array x = bd_image_as_2d(call->in);
    nd_array out = bd_image_as_2d(call->out);
    nd_epilogue epilogue;
    nd_int8_layer layer = split_tail(node, call, tail, &epilogue);
    return nd_conv_run_int8(nd_buffer_data(bd_as_layer(node)->packed), &x, &pads, &layer, &epilogue, &out,
                            ctx);
}

static double conv_scratch(const bd_node *node, const nd_array *in, const nd_array *out)
{
    nd_pads pads;
    bd_error ignored;
    if (bd_conv_layer_slide(node->state, &in->shape, &pads, &(nd_shape){0}, &ignored) != BD_OK)
        return 0;
    nd_array x = bd_image_as_2d(in), result = bd_image_as_2d(out);
    return nd_conv_int8_scratch(nd_buffer_data(bd_as_layer(node)->packed), &x, &pads, &result);
}

static bd_status prepare_conv(bd_node *node, bd_error *err)
{
    return bd_conv_layer_prepare(node, apply_conv, err);
}

static const bd_operator operators[] = {
    {.name = "Requantize",
     .domain = BD_INTERNAL_DOMAIN,
     .inputs = {2, 2},
     .dtypes = ND_TYPE(ND_F32),
     .flags = BD_OP_KEEPS_RANK,
     .in_place = BD_INPUT(0),
     .infer = bd_infer_same,
     BD_MAPPING_FIELDS,
     .run = run_requantize},
    {.name = "QuantizedDense",
     BD_LAYER_FIELDS,
     .attributes = "transB:i matrix:i",
     .state_size = sizeof(bd_layer),
     .prepare = prepare_dense,
     .infer = bd_layer_infer_rows,
     .stacking = bd_stack_rows},
    {.name = "QuantizedConv",
     BD_LAYER_FIELDS,
     .attributes = BD_CONV_ATTRIBUTES,
     .state_size = sizeof(bd_conv_layer),
     .prepare = prepare_conv,
     .infer = bd_conv_layer_infer,
     .scratch = conv_scratch,
     .stacking = bd_stack_examples},
};
BD_OPERATOR_FAMILY(bd_static_layer_family, operators);
