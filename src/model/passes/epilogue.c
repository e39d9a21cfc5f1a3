/* Fuses the bias, the residual and the activation that follow a layer into it. */
#include "model/ops/nn/layer.h"
#include "model/ops/quantized/quantized.h"
#include "model/passes/rewrite.h"

/* Steps *sums over a Requantize, if one follows. */
static nd_quantization take_rounding(bd_match *match, bd_value **sums)
{
    bd_node *node = bd_value_only_reader(*sums);
    if (!bd_is(node, ".Requantize"))
        return (nd_quantization){0};
    *sums = bd_take(match, node)->outputs[0];
    return bd_grid_of(bd_input(node, 1));
}

/* Likewise over an activation, with the roundings on either side. */
static nd_activation take_activation(bd_match *match, bd_value **sums)
{
    nd_quantization before = take_rounding(match, sums);
    nd_activation activation = bd_activation_of(bd_value_only_reader(*sums));
    if (activation.kind == ND_ACT_NONE || (nd_rounds(before) && activation.kind <= ND_ACT_CLIP))
        return (nd_activation){.after = before};
    *sums = bd_take(match, bd_value_only_reader(*sums))->outputs[0];
    activation.before = before;
    activation.after = take_rounding(match, sums);
    return activation;
}

bd_status bd_fuse_epilogue(bd_graph *graph, bd_node *node, bd_error *err)
{
    const bd_layer *layer = bd_as_layer(node);
    if (!layer)
        return BD_OK;
    /* Here, since a layer that has become a stage cannot see which others share its weights. */
    if (bd_layer_pack(node, &graph->target, err) != BD_OK)
        return bd_error_prefix(err, "node \"%s\"", node->name);

    bd_match match = {1, {node}};
    bd_value *inputs[BD_FUSED_INPUT_COUNT] = {node->inputs[BD_LAYER_INPUT]};
    bd_value *sums = bd_result(node);
    bd_value *bias = bd_other_input(bd_reader(sums, "Add"), sums);
    if (!node->inputs[BD_LAYER_BIAS] && bd_is_per_channel(bias, bd_layer_channels(layer))) {
        BD_TRY(bd_add_vector(graph, bias, bd_layer_channels(layer), 1, &inputs[BD_FUSED_BIAS], err));
        sums = bd_take(&match, bd_value_only_reader(sums))->outputs[0];
    }
    /* A residual of another rank is known to broadcast, which would cost the layer its stacking. */
    bd_value *residual = bd_other_input(bd_reader(sums, "Add"), sums);
    if (residual && !residual->is_constant &&
        (residual->rank == sums->rank || residual->rank < 0 || sums->rank < 0)) {
        inputs[BD_FUSED_RESIDUAL] = residual;
        sums = bd_take(&match, bd_value_only_reader(sums))->outputs[0];
    }
    nd_activation activation = take_activation(&match, &sums);
    if (match.count == 1)
        return BD_OK;

    bd_node_spec spec = {.inputs = inputs,
                         .input_count = BD_COUNT(inputs),
                         BD_ATTRIBUTES(BD_ATTR_INT("activation", activation.kind),
                                       BD_ATTR_FLOAT("alpha", activation.alpha),
                                       BD_ATTR_FLOAT("beta", activation.beta),
                                       BD_ATTR_FLOAT("scale_before", activation.before.scale),
                                       BD_ATTR_INT("zero_before", activation.before.zero_point),
                                       BD_ATTR_FLOAT("scale_after", activation.after.scale),
                                       BD_ATTR_INT("zero_after", activation.after.zero_point))};
    return bd_fuse(graph, &match, sums->producer, node->op->run_ragged ? ".FusedRaggedLayer" : ".FusedLayer",
                   &spec, err);
}
