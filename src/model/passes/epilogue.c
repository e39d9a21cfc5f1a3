/* Fuses the bias, the residual and the activation that follow a layer into it. */
#include "model/ops/nn/layer.h"
#include "model/passes/rewrite.h"

bd_status bd_fuse_epilogue(bd_graph *graph, bd_node *node, bd_error *err)
{
    const bd_layer *layer = bd_as_layer(node);
    if (!layer)
        return BD_OK;
    /* Here, since a layer that has become a stage cannot see which others share its weights. */
    if (bd_layer_pack(node, err) != BD_OK)
        return bd_error_prefix(err, "node \"%s\"", node->name);

    bd_match match = {1, {node}};
    bd_value *inputs[BD_FUSED_INPUT_COUNT] = {node->inputs[BD_LAYER_INPUT]};
    bd_value *sums = bd_result(node);
    bd_value *bias = bd_other_input(bd_reader(sums, "Add"), sums);
    if (!node->inputs[BD_LAYER_BIAS] && bd_is_per_channel(bias, bd_layer_channels(layer))) {
        BD_TRY(bd_add_vector(graph, bias, bd_layer_channels(layer), 1, &inputs[BD_FUSED_BIAS], err));
        sums = bd_result(bd_take(&match, bd_value_only_reader(sums)));
    }
    /* A residual of another rank is known to broadcast, which would cost the layer its stacking. */
    bd_value *residual = bd_other_input(bd_reader(sums, "Add"), sums);
    if (residual && !residual->is_constant &&
        (residual->rank == sums->rank || residual->rank < 0 || sums->rank < 0)) {
        inputs[BD_FUSED_RESIDUAL] = residual;
        sums = bd_result(bd_take(&match, bd_value_only_reader(sums)));
    }
    nd_activation activation = bd_activation_of(bd_value_only_reader(sums));
    if (activation.kind != ND_ACT_NONE)
        sums = bd_result(bd_take(&match, bd_value_only_reader(sums)));
    if (match.count == 1)
        return BD_OK;

    bd_node_spec spec = {.inputs = inputs,
                         .input_count = BD_COUNT(inputs),
                         BD_ATTRIBUTES(BD_ATTR_INT("activation", activation.kind),
                                       BD_ATTR_FLOAT("alpha", activation.alpha),
                                       BD_ATTR_FLOAT("beta", activation.beta))};
    return bd_fuse(graph, &match, sums->producer, node->op->run_ragged ? ".FusedRaggedLayer" : ".FusedLayer",
                   &spec, err);
}
