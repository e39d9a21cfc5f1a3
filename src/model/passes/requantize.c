/* A QuantizeLinear and the DequantizeLinear that undoes it only round. They become one Requantize, which
 * goes altogether where the value is rounded alike again, and else can join the layer before it. */
#include "model/passes/bytes.h"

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
    bool is_movable = nd_rounds(bd_fixed_grid(quantize)) && bd_moves_elements(node) &&
                      node->output_count == 1 && node->input_count <= 2 && !bd_is(node, "Concat") &&
                      !bd_is(node, "Pad");
    return is_movable ? quantize_later(graph, node, quantize, err) : BD_OK;
}

bd_status bd_drop_rounding(bd_graph *graph, bd_node *node, bd_error *err BD_UNUSED)
{
    if (!bd_is(node, ".Requantize"))
        return BD_OK;
    bd_value *x = node->inputs[0];
    if (bd_grids_are_alike(bd_grid_of_readers(bd_result(node)), bd_grid_of(node->inputs[1]))) {
        bd_replace(graph, node, x);
    } else if (x->uses == 1 && x->producer && bd_as_layer(x->producer) &&
               bd_input(x->producer, BD_LAYER_INPUT_GRID) && !x->producer->inputs[BD_LAYER_OUTPUT_GRID]) {
        bd_node_set_input(x->producer, BD_LAYER_OUTPUT_GRID, node->inputs[1]);
        bd_replace(graph, node, x);
    }
    return BD_OK;
}
