/* Removes what does nothing, and what would only stand in the way of a fusion. */
#include "model/graph/types.h"
#include "model/ops/common.h"
#include "model/passes/rewrite.h"

static bool changes_nothing(const bd_node *node)
{
    nd_dtype target;
    bd_error ignored;
    if (bd_is(node, "Cast"))
        return bd_onnx_dtype(bd_attr_int(node, "to", 0), &target, &ignored) == BD_OK &&
               target == node->inputs[0]->dtype && !node->inputs[0]->narrow_bits;
    return bd_is(node, "Dropout") && bd_has_one_result(node) && !bd_input(node, 2);
}

/* A model in 16 bits takes its softmax in float32 and casts the weights back. Like its other inner values
 * they are left unrounded, so that the attention can be fused. */
static bool narrows_attention_weights(const bd_node *node)
{
    return bd_is(node, "Cast") && node->inputs[0]->dtype == ND_F32 && bd_result(node)->dtype == ND_F32 &&
           bd_producer(node->inputs[0], "Softmax") && bd_reader(bd_result(node), "MatMul");
}

/* Exporters name optional results that nothing reads, and those would rule out the tuned kernels. */
static void drop_unread_results(bd_node *node)
{
    if (!bd_is(node, "Attention") && !bd_is(node, "MaxPool") && !bd_is(node, "LayerNormalization") &&
        !bd_is(node, "Dropout"))
        return;
    for (; node->output_count > 1; node->output_count--) {
        bd_value *last = node->outputs[node->output_count - 1];
        if (last && last->uses)
            return;
        if (last)
            last->producer = NULL;
    }
}

/* The shape of a transpose is read off its input, so that the transpose need not run for it. */
static bd_status bypass_transpose(bd_graph *graph, bd_node *shape, bd_error *err)
{
    bd_node *transpose = shape->inputs[0]->producer;
    bd_permutation order = bd_permutation_of(transpose);
    /* A transpose that ends an attention is fused into it and costs nothing. */
    if (!order.rank || bd_producer(transpose->inputs[0], "MatMul") ||
        bd_producer(transpose->inputs[0], "Attention"))
        return BD_OK;
    int64_t start;
    int64_t count = bd_shape_range(shape, order.rank, &start);
    nd_array picked = nd_borrow(order.axes + start, ND_I64, ND_SHAPE(count));
    bd_value *axes;
    bd_value *extents;
    BD_TRY(bd_graph_add_constant(graph, shape->name, &picked, &axes, err));
    BD_TRY(bd_insert(graph, shape, "Shape", &(bd_node_spec){BD_INPUTS(transpose->inputs[0])}, &extents, err));
    return bd_replace_with(graph, shape, "Gather", &(bd_node_spec){BD_INPUTS(extents, axes)}, err);
}

/* PyTorch expands masked_fill's mask to the shape of what it fills, which Where does by itself. */
static void skip_expansion(bd_node *where)
{
    const bd_node *expand = bd_producer(where->inputs[0], "Expand");
    const bd_node *shape = bd_producer(bd_input(expand, 1), "Shape");
    if (bd_is_whole_shape(shape) && shape->inputs[0] == where->inputs[2])
        bd_node_set_input(where, 0, expand->inputs[0]);
}

bd_status bd_simplify(bd_graph *graph, bd_node *node, bd_error *err)
{
    if (bd_is(node, "Shape"))
        return bypass_transpose(graph, node, err);
    if (bd_is(node, "Where"))
        skip_expansion(node);
    drop_unread_results(node);
    if (changes_nothing(node) || narrows_attention_weights(node))
        bd_replace(graph, node, node->inputs[0]);
    return BD_OK;
}
