/* Removes what does nothing, and what would only stand in the way of a fusion. */
#include "model/onnx/onnx.h"
#include "model/passes/rewrite.h"

static bool changes_nothing(const bd_node *node)
{
    nd_dtype target;
    bd_error ignored;
    if (bd_is(node, "Cast"))
        return bd_onnx_dtype(bd_attr_int(node, "to", 0), &target, &ignored) == BD_OK &&
               target == node->inputs[0]->dtype;
    return bd_is(node, "Dropout") && bd_has_one_result(node) && !bd_input(node, 2);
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
    /* One that ends an attention is fused as its result, so its shape is there to be read. */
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

/* PyTorch's masked_fill before a softmax becomes the addition of a mask, which attention can fuse. The two
 * agree because the fill is so low that adding a score does not change it. */
static bd_status add_instead_of_filling(bd_graph *graph, bd_node *where, bd_error *err)
{
    bd_value *condition = where->inputs[0];
    bd_value *scores = where->inputs[2];
    if (!(bd_number(where->inputs[1]) < -1e38F) || !bd_reader(bd_result(where), "Softmax"))
        return BD_OK;
    const bd_node *expand = bd_producer(condition, "Expand");
    const bd_node *shape = bd_producer(bd_input(expand, 1), "Shape");
    if (shape && shape->inputs[0] == scores && shape->attribute_count == 0)
        condition = expand->inputs[0];
    nd_array nothing = nd_borrow(&(float){0}, ND_F32, ND_SCALAR);
    bd_value *zero;
    bd_value *mask;
    BD_TRY(bd_graph_add_constant(graph, where->name, &nothing, &zero, err));
    BD_TRY(bd_insert(graph, where, "Where", &(bd_node_spec){BD_INPUTS(condition, where->inputs[1], zero)},
                     &mask, err));
    return bd_replace_with(graph, where, "Add", &(bd_node_spec){BD_INPUTS(scores, mask)}, err);
}

bd_status bd_simplify(bd_graph *graph, bd_node *node, bd_error *err)
{
    if (bd_is(node, "Shape"))
        return bypass_transpose(graph, node, err);
    if (bd_is(node, "Where"))
        return add_instead_of_filling(graph, node, err);
    drop_unread_results(node);
    if (changes_nothing(node))
        bd_replace(graph, node, node->inputs[0]);
    return BD_OK;
}
