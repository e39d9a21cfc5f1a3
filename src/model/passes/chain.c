/* Chains a depthwise convolution to the convolutions on either side, and a pool to the one before. They do so
 * little with each value that they would otherwise wait on memory, and a network's widest images are those
 * around them. */
#include "model/ops/nn/conv.h"
#include "model/ops/nn/pool.h"
#include "model/passes/rewrite.h"

static bool feeds(const bd_node *first, const bd_node *second)
{
    return bd_can_be_link(first) && (bd_can_be_link(second) || bd_is_sliding_pool(second)) &&
           !bd_layer_residual(first) && bd_value_only_reader(bd_result(first)) == second &&
           bd_input(second, 0) == bd_result(first);
}

static bool is_depthwise(const bd_node *node)
{
    return bd_can_be_link(node) && bd_as_layer(bd_layer_within(node, &(bd_tail){0}))->weights.dims[1] == 1;
}

bd_status bd_chain_convolutions(bd_graph *graph, bd_node *node, bd_error *err)
{
    if (graph->target.stream || !(is_depthwise(node) || bd_is_sliding_pool(node)))
        return BD_OK;
    bd_match match = {0};
    bd_node *before = bd_input(node, 0)->producer, *after = bd_value_only_reader(bd_result(node));
    bd_node *first = bd_take(&match, feeds(before, node) ? before : node);
    bd_take(&match, node);
    bd_node *last = bd_take(&match, feeds(node, after) ? after : node);
    if (match.count == 1)
        return BD_OK;
    return bd_fuse(graph, &match, last, ".ConvChain",
                   &(bd_node_spec){BD_INPUTS(bd_input(first, 0), bd_layer_residual(last))}, err);
}
