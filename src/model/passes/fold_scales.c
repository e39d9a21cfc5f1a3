/* Folds constant per-channel scales and shifts, batch normalisation among them, into a layer's weights. */
#include <math.h>

#include "core/array/view.h"
#include "core/ops/elementwise.h"
#include "model/ops/nn/layer.h"
#include "model/passes/rewrite.h"

/* A folded step has no result of its own for a panic mode to scan, so one that could well overflow stays. */
static const float largest_constant = 1e6F;

/* What a node does to a value: (value `scaling` scale) + sign * shift. Either may be missing. */
typedef struct affine {
    bd_node *node;
    const bd_value *scale, *shift;
    nd_binary_op scaling;
    float sign;
} affine;

static bool can_fold(const bd_value *constant, const bd_value *sums, int64_t channels, bool divides)
{
    if (!constant)
        return true;
    if (!bd_is_per_channel(constant, channels) || constant->rank > BD_MAX(sums->rank, 1))
        return false;
    const float *values = constant->constant.data;
    for (int64_t i = 0; i < nd_count(&constant->constant); i++)
        if (!(fabsf(divides ? 1 / values[i] : values[i]) <= largest_constant))
            return false;
    return true;
}

/* `node` is NULL unless the value's one reader can be folded. */
static affine affine_after(const bd_value *sums, int64_t channels)
{
    bd_node *node = bd_value_only_reader(sums);
    bd_value *other = bd_other_input(node, sums);
    bool is_first = bd_input(node, 0) == sums;
    affine found = {node, .scaling = bd_is(node, "Div") ? ND_DIV : ND_MUL,
                    .sign = bd_is(node, "Sub") ? -1 : 1};
    if (bd_is(node, "Mul") || (bd_is(node, "Div") && is_first))
        found.scale = other;
    else if (bd_is(node, "Add") || (bd_is(node, "Sub") && is_first))
        found.shift = other;
    else if (bd_is(node, ".ScaleShift"))
        found = (affine){node, node->inputs[1], node->inputs[2], ND_MUL, 1};
    else
        return (affine){0};
    bool is_foldable = can_fold(found.scale, sums, channels, found.scaling == ND_DIV) &&
                       can_fold(found.shift, sums, channels, false);
    return is_foldable ? found : (affine){0};
}

/* Replaces a constant input with `input op operand`, where the operand runs along `axis`. */
static bd_status update(bd_graph *graph, bd_node *layer, size_t index, nd_binary_op op,
                        const bd_value *operand, int axis, bd_error *err)
{
    const bd_value *input = layer->inputs[index];
    nd_array along = nd_borrow_along(&operand->constant, axis, input->rank);
    ND_AUTO updated = {0};
    bd_value *value;
    BD_TRY(bd_array_to_replace(input, &updated, err));
    BD_TRY(nd_binary(op, &input->constant, &along, &updated, ND_HOST(err)));
    BD_TRY(bd_graph_add_constant(graph, input->name, &updated, &value, err));
    bd_node_set_input(layer, index, value);
    return BD_OK;
}

static bd_status fold(bd_graph *graph, bd_node *node, const affine *step, bd_error *err)
{
    const bd_layer *layer = bd_as_layer(node);
    bool has_bias = node->inputs[BD_LAYER_BIAS];
    if (step->scale)
        BD_TRY(update(graph, node, BD_LAYER_WEIGHTS, step->scaling, step->scale, layer->channel_axis, err));
    if (step->scale && has_bias)
        BD_TRY(update(graph, node, BD_LAYER_BIAS, step->scaling, step->scale, 0, err));
    if (step->shift) {
        bd_value *shift;
        BD_TRY(bd_add_vector(graph, step->shift, bd_layer_channels(layer), step->sign, &shift, err));
        if (has_bias)
            BD_TRY(update(graph, node, BD_LAYER_BIAS, ND_ADD, shift, 0, err));
        else
            bd_node_set_input(node, BD_LAYER_BIAS, shift);
    }
    BD_TRY(bd_node_absorb(node, step->node, err));
    bd_replace(graph, step->node, bd_result(node));
    return BD_OK;
}

bd_status bd_fold_scales(bd_graph *graph, bd_node *node, bd_error *err)
{
    /* Scaling weights that are shared would mean holding them twice. */
    const bd_layer *layer = bd_as_layer(node);
    if (!layer || layer->packed || node->inputs[BD_LAYER_WEIGHTS]->dtype != ND_F32 ||
        node->inputs[BD_LAYER_WEIGHTS]->uses > 1)
        return BD_OK;
    int64_t channels = bd_layer_channels(layer);
    for (int folded = 0; folded < BD_MAX_MATCH; folded++) {
        affine step = affine_after(bd_result(node), channels);
        /* A plain bias is left for the epilogue, where it stays a stage of its own. */
        bool is_plain_bias = bd_is(step.node, "Add") && !node->inputs[BD_LAYER_BIAS] &&
                             !affine_after(bd_result(step.node), channels).node;
        if (!step.node || is_plain_bias)
            break;
        BD_TRY(fold(graph, node, &step, err));
    }
    return BD_OK;
}
