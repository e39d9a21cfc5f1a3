/* A value that only integer layers read passes to them as bytes: a quarter of the memory traffic, and no
 * reader has to quantise it. Its producer gains a ToBytes, and each reader a FromBytes. A max pool
 * between them picks among the bytes. */
#include "model/ops/nn/layer.h"
#include "model/ops/quantized/quantized.h"
#include "model/passes/rewrite.h"

/* The grid of the first input, if the node is a statically quantised layer or holds one. */
static nd_quantization input_grid(const bd_node *node)
{
    return bd_grid_of(bd_input(node ? bd_layer_within(node, &(bd_tail){0}) : NULL, BD_LAYER_INPUT_GRID));
}

/* The grid on which bytes can stand for the layer's result to all its readers, or all zeros. */
static nd_quantization shared_grid(const bd_node *node)
{
    bd_tail tail;
    const bd_node *layer = bd_layer_within(node, &tail);
    const bd_node *pool = bd_reader(bd_result(node), ".ChannelsLastMaxPool");
    const bd_use *readers = bd_result(pool ? pool : node)->readers;
    nd_quantization rounding =
        layer == node ? bd_grid_of(bd_input(layer, BD_LAYER_OUTPUT_GRID)) : tail.activation.after;
    nd_quantization grid = nd_rounds(rounding) || !readers ? rounding : input_grid(readers->node);
    bool suits = readers && tail.activation.kind <= ND_ACT_CLIP;
    for (const bd_use *use = readers; use && suits; use = use->next) {
        nd_quantization taken = input_grid(use->node);
        suits = nd_rounds(taken) && (use->index == BD_FUSED_INPUT ? bd_grids_are_alike(taken, grid)
                                                                  : nd_rounds(rounding) && !pool);
    }
    return suits ? grid : (nd_quantization){0};
}

/* If an input is made from bytes, gives the node a FromBytes of its own, and sets *input to the bytes. */
static bd_status take_bytes(bd_graph *graph, bd_match *match, size_t index, bd_value **input, bd_error *err)
{
    bd_node *node = match->nodes[0];
    const bd_node *shared = bd_producer(*input, ".FromBytes");
    if (!shared)
        return BD_OK;
    bd_value *reals;
    BD_TRY(bd_insert(graph, node, ".FromBytes",
                     &(bd_node_spec){BD_INPUTS(shared->inputs[0], shared->inputs[1])}, &reals, err));
    bd_node_set_input(node, index, reals);
    *input = bd_take(match, reals->producer)->inputs[0];
    return BD_OK;
}

/* Puts a ToBytes and a FromBytes between the node and its readers, and takes the first. */
static bd_status give_bytes(bd_graph *graph, bd_match *match, nd_quantization grid, bd_error *err)
{
    bd_node *node = match->nodes[0], *next = node->next;
    bd_value *result = bd_result(node), *pair, *bytes, *reals;
    BD_TRY(bd_add_grid(graph, node->name, grid, &pair, err));
    BD_TRY(bd_insert(graph, next, ".ToBytes", &(bd_node_spec){.name = node->name, BD_INPUTS(result, pair)},
                     &bytes, err));
    BD_TRY(bd_insert(graph, next, ".FromBytes", &(bd_node_spec){.name = node->name, BD_INPUTS(bytes, pair)},
                     &reals, err));
    bd_graph_replace_uses(graph, result, reals);
    bd_node_set_input(bd_take(match, bytes->producer), 0, result);
    return BD_OK;
}

static bd_status pool_bytes(bd_graph *graph, bd_node *pool, const bd_node *from_bytes, bd_error *err)
{
    bd_node *twin;
    BD_TRY(bd_insert_twin(
        graph, pool, &(bd_node_spec){BD_INPUTS(from_bytes->inputs[0]), BD_ATTRIBUTES_OF(pool)}, &twin, err));
    bd_value *reals;
    BD_TRY(bd_insert(graph, pool, ".FromBytes",
                     &(bd_node_spec){BD_INPUTS(bd_result(twin), from_bytes->inputs[1])}, &reals, err));
    bd_replace(graph, pool, reals);
    return BD_OK;
}

bd_status bd_pass_bytes(bd_graph *graph, bd_node *node, bd_error *err)
{
    const bd_node *from_bytes = bd_producer(bd_input(node, 0), ".FromBytes");
    if (from_bytes && bd_is(node, ".ChannelsLastMaxPool"))
        return pool_bytes(graph, node, from_bytes, err);
    if (!nd_rounds(input_grid(node)))
        return BD_OK;
    bd_match match = {1, {node}};
    bd_value *x = bd_input(node, BD_FUSED_INPUT), *residual = bd_layer_residual(node);
    BD_TRY(take_bytes(graph, &match, BD_FUSED_INPUT, &x, err));
    BD_TRY(take_bytes(graph, &match, BD_FUSED_RESIDUAL, &residual, err));
    nd_quantization grid = shared_grid(node);
    if (nd_rounds(grid))
        BD_TRY(give_bytes(graph, &match, grid, err));
    if (match.count == 1)
        return BD_OK;
    return bd_fuse(
        graph, &match, nd_rounds(grid) ? match.nodes[match.count - 1] : node, ".ByteLayer",
        &(bd_node_spec){BD_INPUTS(x, residual), BD_ATTRIBUTES(BD_ATTR_INT("gives_bytes", nd_rounds(grid)))},
        err);
}
