/* Makes one step of transposes that have only reshapes between them, and clears reshapes from between a layer
 * and what it could take in. */
#include "model/passes/bytes.h"

enum {
    MAX_CHAIN = 10 /* nodes, each of which may add an input */
};

static bool moves(const bd_node *node)
{
    return bd_permutation_of(node).rank || bd_is(node, "DepthToSpace") || bd_is(node, "SpaceToDepth");
}

static bool reshapes(const bd_node *node)
{
    return node && (node->op->flags & BD_OP_RESHAPES) && node->input_count <= 2 &&
           !node->inputs[0]->is_sequence;
}

/* The node that has the value as its first input, if nothing else needs more of it than its shape. */
static bd_node *reader_of_elements(const bd_value *value, bool allows_shapes)
{
    bd_node *found = NULL;
    for (const bd_use *use = value->readers; use; use = use->next) {
        if (allows_shapes && bd_is_whole_shape(use->node))
            continue;
        if (found || !use->node || use->index != 0)
            return NULL;
        found = use->node;
    }
    return found;
}

/* Works out the shape of the node's result from that of its input, so that the result need not be made. */
static bd_status bypass_shapes(bd_graph *graph, bd_node *node, bd_error *err)
{
    for (const bd_use *use = bd_result(node)->readers, *next; use; use = next) {
        bd_node *shape = use->node;
        next = use->next;
        if (bd_is_whole_shape(shape) && bd_is(node, "Reshape")) {
            bd_value *extents;
            BD_TRY(
                bd_insert(graph, shape, "Shape", &(bd_node_spec){BD_INPUTS(node->inputs[0])}, &extents, err));
            bd_node_spec spec = {BD_INPUTS(extents, node->inputs[1]), BD_ATTRIBUTES_OF(node)};
            BD_TRY(bd_replace_with(graph, shape, ".ReshapedShape", &spec, err));
        } else if (bd_is_whole_shape(shape)) {
            BD_TRY(bd_simplify(graph, shape, err));
        }
    }
    return BD_OK;
}

bd_status bd_fuse_moves(bd_graph *graph, bd_node *node, bd_error *err)
{
    if (!moves(node) || graph->target.stream || node->inputs[0]->dtype == ND_STRING ||
        node->inputs[0]->is_constant)
        return BD_OK;
    bd_match match = {0};
    size_t length = 0;
    for (bd_node *next = node; match.count < MAX_CHAIN && (moves(next) || reshapes(next));) {
        bd_take(&match, next);
        length = moves(next) ? match.count : length;
        next = reader_of_elements(bd_result(next), bd_is(next, "Reshape") || bd_permutation_of(next).rank);
    }
    match.count = length;
    /* A rounded value may yet become bytes, so its moves wait for the second round. */
    if (length < 2 || nd_rounds(bd_grid_of_readers(bd_result(node))) ||
        nd_rounds(bd_grid_of_value(node->inputs[0])))
        return BD_OK;
    bd_value *inputs[MAX_CHAIN] = {node->inputs[0]};
    size_t count = 1;
    for (size_t i = length - 1; i-- > 0;)
        BD_TRY(bypass_shapes(graph, match.nodes[i], err));
    for (size_t i = 1; i < length; i++)
        if (bd_input(match.nodes[i], 1) && !match.nodes[i]->inputs[1]->is_constant)
            inputs[count++] = match.nodes[i]->inputs[1];
    return bd_fuse(graph, &match, match.nodes[length - 1], ".Rearrange",
                   &(bd_node_spec){.inputs = inputs, .input_count = count}, err);
}

/* A batch norm of tokens is written as one of a matrix: Flatten, the norm, and a Reshape to the first shape.
 */
static bd_status skip_flatten(bd_graph *graph, bd_node *back, bd_error *err)
{
    const bd_node *norm = bd_producer(back->inputs[0], ".ScaleShift"), *shape = back->inputs[1]->producer;
    const bd_node *flatten = bd_producer(bd_input(norm, 0), "Flatten");
    bd_value *x = bd_input(flatten, 0);
    if (!x || x->rank < 1 || !bd_is_whole_shape(shape) || shape->inputs[0] != x || norm->inputs[1]->rank != 1)
        return BD_OK;
    int64_t axis = bd_attr_int(flatten, "axis", 1);
    if (axis != -1 && axis != x->rank - 1)
        return BD_OK;
    bd_node *twin;
    bd_node_spec spec = {.op = norm->op,
                         .name = norm->name,
                         .opset = norm->opset,
                         BD_INPUTS(x, norm->inputs[1], norm->inputs[2]),
                         .output_count = 1};
    BD_TRY(bd_graph_add_node(graph, back, &spec, &twin, err));
    BD_TRY(bd_node_absorb(twin, norm, err));
    bd_replace(graph, back, bd_result(twin));
    return BD_OK;
}

/* Moves an activation from after a change of shape to before it, where a layer takes it in. */
static void activate_first(bd_graph *graph, bd_node *activation)
{
    bd_value *moved = activation->inputs[0], *result = bd_result(activation);
    bd_node *move = moved->producer;
    if (moved->uses > 1 || !(reshapes(move) || moves(move) || bd_is(move, ".Rearrange")))
        return;
    bd_value *sums = move->inputs[0];
    if (!sums->producer || !bd_as_layer(sums->producer) || reader_of_elements(sums, true) != move)
        return;
    bd_graph_replace_uses(graph, result, moved);
    bd_graph_replace_uses(graph, sums, result);
    bd_node_set_input(activation, 0, sums);
    result->rank = sums->rank;
    bd_graph_hoist_node(graph, activation);
}

bd_status bd_skip_reshapes(bd_graph *graph, bd_node *node, bd_error *err)
{
    if (bd_is(node, "Reshape"))
        return skip_flatten(graph, node, err);
    if (node->input_count == 1 && bd_activation_of(node).kind != ND_ACT_NONE)
        activate_first(graph, node);
    return BD_OK;
}
