/* ByteLayer: a statically quantised layer that takes its input or its residual as bytes, or gives them. */
#include "core/nn/quantize/quantize.h"
#include "model/ops/common.h"
#include "model/ops/nn/layer.h"
#include "model/ops/nn/stages.h"
#include "model/ops/quantized/quantized.h"

static bd_status prepare_conversion(bd_node *node, bd_error *err BD_UNUSED)
{
    node->outputs[0]->dtype = node->inputs[0]->dtype == ND_U8 ? ND_F32 : ND_U8;
    return BD_OK;
}

static bd_status run_to_bytes(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    return nd_quantize(&in[0], bd_grid_of(node->inputs[1]), &out[0], ctx);
}

static bd_status run_from_bytes(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    return nd_dequantize(&in[0], bd_grid_of(node->inputs[1]), &out[0], ctx);
}

static bd_status prepare_layer(bd_node *node, bd_error *err BD_UNUSED)
{
    node->outputs[0]->dtype = bd_attr_int(node, "gives_bytes", 0) ? ND_U8 : ND_F32;
    return BD_OK;
}

/* The stage between the conversions: a layer, or a FusedLayer. */
static const bd_node *main_stage(const bd_node *node)
{
    const bd_node *stage = bd_attr(node, BD_STAGES)->graph->nodes;
    while (stage->op->run == run_from_bytes)
        stage = stage->next;
    return stage;
}

static void stack_layer(const bd_node *node, const nd_array *in, const nd_array *out, bd_stacking *stacking)
{
    main_stage(node)->op->stacking(main_stage(node), in, out, stacking);
}

static double layer_scratch(const bd_node *node, const nd_array *in, const nd_array *out)
{
    const bd_node *stage = main_stage(node);
    if (!bd_layer_fits(stage, in, out))
        return bd_stages_scratch(node, in);
    return stage->op->scratch ? stage->op->scratch(stage, in, out) : 0;
}

static bd_status run_layer(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    const bd_node *stage = main_stage(node);
    bool fits = bd_layer_fits(stage, in, out);
    BD_TRY(bd_stages_run(node, in, out, fits, ctx));
    if (!fits)
        return BD_OK;
    bd_tail tail;
    const bd_node *layer = bd_layer_within(stage, &tail);
    if (tail.has_residual && in[BD_FUSED_RESIDUAL].dtype == ND_U8)
        tail.residual_grid = bd_grid_of(stage->inputs[BD_FUSED_RESIDUAL]->producer->inputs[1]);
    if (stage->next)
        tail.activation.after = bd_grid_of(stage->next->inputs[1]);
    return bd_as_layer(layer)->apply(layer, &(bd_member_call){in, out}, 1, &tail, ctx);
}

#define CONVERSION_FIELDS                                                                                    \
    .domain = BD_INTERNAL_DOMAIN, .inputs = {2, 2}, .flags = BD_OP_KEEPS_RANK,                               \
    .prepare = prepare_conversion, .infer = bd_infer_same, BD_MAPPING_FIELDS

static const bd_operator operators[] = {
    {.name = "ToBytes", CONVERSION_FIELDS, .dtypes = ND_TYPE(ND_F32), .run = run_to_bytes},
    {.name = "FromBytes", CONVERSION_FIELDS, .dtypes = ND_TYPE(ND_U8), .run = run_from_bytes},
    {.name = "ByteLayer",
     .domain = BD_INTERNAL_DOMAIN,
     .inputs = {1, 2},
     .dtypes = ND_TYPE(ND_F32) | ND_TYPE(ND_U8),
     .attributes = "gives_bytes:i stages:g!",
     .prepare = prepare_layer,
     .infer = bd_stages_infer,
     .stacking = stack_layer,
     .flops = bd_stages_flops,
     .scratch = layer_scratch,
     .run = run_layer},
};
BD_OPERATOR_FAMILY(bd_byte_layer_family, operators);
