/* Makes one step of a variance that no normalisation took, as in adaptive norms and statistics pooling. It
 * reads the input once and writes no value of that size, and the difference is then free to join a formula.
 */
#include "core/ops/copy.h"
#include "model/passes/rewrite.h"

static bool have_same_axes(const bd_node *a, const bd_node *b)
{
    const nd_array *left = bd_reduced_axes(a), *right = bd_reduced_axes(b);
    bool are_equal = false;
    bd_error ignored;
    return left && right && nd_count(left) > 0 &&
           nd_equal(left, right, &are_equal, ND_HOST(&ignored)) == BD_OK && are_equal;
}

static bool squares(const bd_node *node)
{
    if (!node)
        return false;
    if (bd_is(node, "Pow"))
        return bd_number(node->inputs[1]) == 2 && node->inputs[1]->rank == 0;
    return bd_is(node, "Mul") && node->inputs[0] == node->inputs[1];
}

bd_status bd_fuse_variance(bd_graph *graph, bd_node *node, bd_error *err)
{
    bd_node *square = bd_is(node, "ReduceMean") ? node->inputs[0]->producer : NULL;
    if (graph->target.stream || !squares(square) || node->inputs[0]->uses > 1 ||
        node->inputs[0]->dtype != ND_F32)
        return BD_OK;
    bd_node *difference = bd_producer(square->inputs[0], "Sub");
    bd_node *mean = bd_producer(bd_input(difference, 1), "ReduceMean");
    if (!mean || mean->inputs[0] != difference->inputs[0] || !bd_attr_int(mean, "keepdims", 1) ||
        !have_same_axes(mean, node))
        return BD_OK;

    /* The stages get a difference of their own, since others usually read this one. */
    bd_node_spec spec = {BD_INPUTS(difference->inputs[0], difference->inputs[1])};
    bd_node *own;
    BD_TRY(bd_insert_twin(graph, difference, &spec, &own, err));
    for (size_t i = 0; i < square->input_count; i++)
        if (square->inputs[i] == bd_result(difference))
            bd_node_set_input(square, i, bd_result(own));
    spec.attributes = &(bd_attribute){.name = "axes", .value = *bd_reduced_axes(node)};
    spec.attribute_count = 1;
    return bd_fuse(graph, &(bd_match){3, {own, square, node}}, node, ".Variance", &spec, err);
}
