/* tf2onnx hands a loop's weights from turn to turn. As constants of the body they can be packed and fused. */
#include "model/passes/rewrite.h"

static bd_status read_as_constant(bd_graph *body, bd_value *carried, const bd_value *start, bd_error *err)
{
    bd_value *constant = NULL;
    for (bd_use *use = carried->readers, *next; use; use = next) {
        next = use->next;
        if (!use->node)
            continue;
        if (!constant)
            BD_TRY(bd_graph_add_constant(body, start->name, &start->constant, &constant, err));
        bd_node_set_input(use->node, use->index, constant);
    }
    return BD_OK;
}

bd_status bd_find_loop_constants(bd_graph *graph, bd_node *node, bd_error *err)
{
    bool is_loop = bd_is(node, "Loop");
    if (!is_loop && !(bd_is(node, "Scan") && node->opset >= 9))
        return BD_OK;
    bd_graph *body = bd_attr(node, "body")->graph;
    /* A Loop's body takes a count and a condition first, and gives a condition first. */
    size_t first = is_loop ? 2 : 0, first_result = is_loop ? 1 : 0;
    size_t end = node->input_count - node->capture_count - (size_t)bd_attr_int(node, "num_scan_inputs", 0);
    for (size_t i = first; i < end; i++) {
        bd_value *start = node->inputs[i], *carried = body->inputs[i];
        if (!start->is_constant || body->outputs[first_result + i - first] != carried)
            continue;
        BD_TRY(read_as_constant(body, carried, start, err));
        if (carried->uses > 1 || node->outputs[i - first]->uses > 0)
            continue;
        /* Nothing reads what is carried now, and it would hold the weights a second time. */
        nd_array nothing = nd_borrow(start->constant.data, start->dtype, ND_SHAPE(0));
        BD_TRY(bd_graph_add_constant(graph, start->name, &nothing, &start, err));
        bd_node_set_input(node, i, start);
    }
    return BD_OK;
}
