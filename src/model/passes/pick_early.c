/* A classifier reads only the first token of its encoder's output. Where nothing but one end of an axis is
 * picked from a node that works row by row, the pick moves before the node, and the other rows are never
 * computed. An end exists in every operand, even in one that broadcasts along that axis. */
#include "model/ops/common.h"
#include "model/ops/nn/layer.h"
#include "model/passes/rewrite.h"

typedef struct pick {
    bd_value *index; /* a scalar constant, 0 or -1; NULL if there is no pick */
    int axis;
} pick;

static pick pick_of(const bd_use *use, int rank)
{
    const nd_array *index = bd_is(use->node, "Gather") ? bd_node_constant(use->node, 1) : NULL;
    if (!index || index->shape.rank != 0 || bd_int_at(index, 0) < -1 || bd_int_at(index, 0) > 0)
        return (pick){0};
    /* Along the first axis it would cost the nodes their stacking. */
    int64_t axis = bd_attr_int(use->node, "axis", 0);
    axis += axis < 0 ? rank : 0;
    return axis >= 1 && axis < rank - 1 ? (pick){use->node->inputs[1], (int)axis} : (pick){0};
}

/* The pick that all the value's readers make. */
static pick common_pick(const bd_value *value)
{
    pick common = {0};
    for (const bd_use *use = value->readers; use; use = use->next) {
        pick own = pick_of(use, value->rank);
        if (!own.index ||
            (common.index && (own.axis != common.axis ||
                              bd_int_at(&own.index->constant, 0) != bd_int_at(&common.index->constant, 0))))
            return (pick){0};
        common = own;
    }
    return common;
}

static bool works_on_rows(const bd_node *node)
{
    if (bd_is(node, "LayerNormalization") || bd_is(node, "RMSNormalization"))
        return bd_attr_int(node, "axis", -1) == -1;
    if (bd_is(node, "ReduceMean")) {
        const nd_array *axes = bd_reduced_axes(node);
        return axes && nd_count(axes) == 1 && bd_int_at(axes, 0) == -1 && bd_attr_int(node, "keepdims", 1);
    }
    return bd_is(node, ".Dense") || bd_is(node, ".QuantizedDense") ||
           node->op->stacking == bd_stack_elements || node->op->stacking == bd_stack_broadcast;
}

/* The others are the same for every row. */
static bool has_rows(const bd_node *node, size_t index)
{
    const bd_value *input = node->inputs[index];
    return input && (input->rank < 0 || input->rank > 1) && !(index > 0 && bd_as_layer(node));
}

bd_status bd_pick_early(bd_graph *graph, bd_node *node, bd_error *err)
{
    bd_value *result = bd_result(node);
    bd_value *inputs[BD_LAYER_INPUT_COUNT];
    pick early = common_pick(result);
    if (!early.index || node->output_count > 1 || node->input_count > BD_COUNT(inputs) ||
        !works_on_rows(node))
        return BD_OK;
    for (size_t i = 0; i < node->input_count; i++)
        if (has_rows(node, i) && (node->inputs[i]->rank != result->rank || node->inputs[i]->is_constant))
            return BD_OK;

    for (size_t i = 0; i < node->input_count; i++) {
        inputs[i] = node->inputs[i];
        bd_node_spec gather = {BD_INPUTS(inputs[i], early.index),
                               BD_ATTRIBUTES(BD_ATTR_INT("axis", early.axis))};
        if (has_rows(node, i))
            BD_TRY(bd_insert(graph, node, "Gather", &gather, &inputs[i], err));
    }
    bd_node *twin;
    bd_node_spec spec = {.inputs = inputs, .input_count = node->input_count, BD_ATTRIBUTES_OF(node)};
    BD_TRY(bd_insert_twin(graph, node, &spec, &twin, err));
    while (result->readers)
        bd_replace(graph, result->readers->node, bd_result(twin));
    bd_graph_remove_node(graph, node);
    return BD_OK;
}
