/* A QuantizeLinear and the DequantizeLinear that undoes it only round. They become one Requantize, which
 * goes altogether where the value is rounded alike again, and else can join the layer before it. */
#include "model/ops/nn/layer.h"
#include "model/ops/quantized/quantized.h"
#include "model/passes/rewrite.h"

enum {
    MAX_MOVES = 8 /* that a value is followed through */
};

/* Whether it only picks among the elements of its first input, so that rounding may come before or after. */
static bool moves_elements(const bd_node *node)
{
    return node && bd_has_one_result(node) &&
           ((node->op->flags & BD_OP_RESHAPES) || bd_is(node, "MaxPool") ||
            bd_is(node, ".ChannelsLastMaxPool") || bd_permutation_of(node).rank > 0);
}

static bd_status join_dequantizers(bd_graph *graph, bd_node *quantize, bd_error *err)
{
    nd_quantization grid = bd_fixed_grid(quantize);
    bd_value *rounded = NULL;
    for (bd_use *use = bd_result(quantize)->readers, *next; use && nd_rounds(grid); use = next) {
        next = use->next;
        if (!bd_is(use->node, "DequantizeLinear") || !bd_grids_are_alike(grid, bd_fixed_grid(use->node)))
            continue;
        if (!rounded) {
            bd_value *pair;
            BD_TRY(bd_add_grid(graph, quantize->name, grid, &pair, err));
            BD_TRY(bd_insert(graph, quantize, ".Requantize",
                             &(bd_node_spec){BD_INPUTS(quantize->inputs[0], pair)}, &rounded, err));
        }
        bd_replace(graph, use->node, rounded);
    }
    return BD_OK;
}

/* Moves the floats and then quantises them, which brings the QuantizeLinear next to what undoes it. */
static bd_status quantize_later(bd_graph *graph, bd_node *move, const bd_node *quantize, bd_error *err)
{
    bd_node_spec floats = {BD_INPUTS(quantize->inputs[0], bd_input(move, 1)), BD_ATTRIBUTES_OF(move)};
    floats.input_count = move->input_count;
    bd_node *twin;
    BD_TRY(bd_insert_twin(graph, move, &floats, &twin, err));
    bd_node_spec spec = {.name = quantize->name,
                         BD_INPUTS(bd_result(twin), quantize->inputs[1], bd_input(quantize, 2)),
                         BD_ATTRIBUTES_OF(quantize)};
    bd_value *bytes;
    BD_TRY(bd_insert(graph, move, "QuantizeLinear", &spec, &bytes, err));
    bd_replace(graph, move, bytes);
    return join_dequantizers(graph, bytes->producer, err);
}

/* Dequantises, at load, the weights that no integer layer took. */
static bd_status fold_weights(bd_graph *graph, bd_node *node, bd_error *err)
{
    bd_node_spec spec = {.inputs = node->inputs, .input_count = node->input_count, BD_ATTRIBUTES_OF(node)};
    bd_value *floats;
    BD_TRY(bd_insert_folded(graph, node, "DequantizeLinear", &spec, &floats, err));
    bd_replace(graph, node, floats);
    return BD_OK;
}

bd_status bd_find_rounding(bd_graph *graph, bd_node *node, bd_error *err)
{
    if (bd_dequantizes_weights(node))
        return fold_weights(graph, node, err);
    if (bd_is(node, "QuantizeLinear"))
        return join_dequantizers(graph, node, err);
    const bd_node *quantize = bd_producer(bd_input(node, 0), "QuantizeLinear");
    bool is_movable = nd_rounds(bd_fixed_grid(quantize)) && moves_elements(node) && node->input_count <= 2;
    return is_movable ? quantize_later(graph, node, quantize, err) : BD_OK;
}

/* How a node rounds its first input, if at all. */
static nd_quantization input_grid(const bd_node *node)
{
    if (bd_is(node, ".Requantize"))
        return bd_grid_of(node->inputs[1]);
    return bd_grid_of(node && bd_as_layer(node) ? bd_input(node, BD_LAYER_INPUT_GRID) : NULL);
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static bool is_rounded_again(const bd_value *value, nd_quantization grid, int moves)
{
    for (const bd_use *use = value->readers; use; use = use->next) {
        const bd_node *node = use->node;
        if (!node || use->index != 0)
            return false;
        if (!(node->op->flags & BD_OP_READS_SHAPE) && !bd_grids_are_alike(grid, input_grid(node)) &&
            !(moves < MAX_MOVES && moves_elements(node) &&
              is_rounded_again(bd_result(node), grid, moves + 1)))
            return false;
    }
    return true;
}

bd_status bd_drop_rounding(bd_graph *graph, bd_node *node, bd_error *err BD_UNUSED)
{
    if (!bd_is(node, ".Requantize"))
        return BD_OK;
    bd_value *x = node->inputs[0];
    if (is_rounded_again(bd_result(node), input_grid(node), 0)) {
        bd_replace(graph, node, x);
    } else if (x->uses == 1 && x->producer && bd_as_layer(x->producer) &&
               nd_rounds(input_grid(x->producer)) && !x->producer->inputs[BD_LAYER_OUTPUT_GRID]) {
        bd_node_set_input(x->producer, BD_LAYER_OUTPUT_GRID, node->inputs[1]);
        bd_replace(graph, node, x);
    }
    return BD_OK;
}
