/* Drops copies that the next step does not need. */
#include "model/ops/common.h"
#include "model/passes/rewrite.h"

enum {
    STARTS,
    ENDS,
    AXES,
    STEPS,
    SLICE_LISTS
};

/* Appends the constant lists of a Slice, unless it names an axis that is there already. */
static bool append_ranges(const bd_node *slice, bd_ints lists[SLICE_LISTS])
{
    bd_ints own[SLICE_LISTS];
    bd_error ignored;
    int rank = bd_is(slice, "Slice") ? slice->inputs[0]->rank : -1;
    if (rank < 0 || !bd_node_constant(slice, 1 + AXES) ||
        bd_read_axes(bd_node_constant(slice, 1 + AXES), rank, &own[AXES], &ignored) != BD_OK ||
        (bd_axes_mask(&own[AXES]) & bd_axes_mask(&lists[AXES])))
        return false;
    own[STEPS] = (bd_ints){own[AXES].count, {1, 1, 1, 1, 1, 1, 1, 1}};
    for (size_t i = 0; i < SLICE_LISTS; i++) {
        const nd_array *given = bd_node_constant(slice, 1 + i);
        bool is_settled = i == AXES || (i == STEPS && !bd_input(slice, 1 + i));
        if (!is_settled && (!given || bd_read_ints(given, "", &own[i], &ignored) != BD_OK ||
                            own[i].count != own[AXES].count))
            return false;
        for (int j = 0; j < own[i].count; j++)
            lists[i].at[lists[i].count++] = own[i].at[j];
    }
    return true;
}

/* Exporters write x[a:b, c:d] as one Slice for each axis. */
static bd_status merge_slices(bd_graph *graph, bd_node *node, bd_error *err)
{
    const bd_node *first = node->inputs[0]->producer;
    bd_ints lists[SLICE_LISTS] = {0};
    if (!append_ranges(first, lists) || !append_ranges(node, lists))
        return BD_OK;
    bd_value *inputs[1 + SLICE_LISTS] = {first->inputs[0]};
    for (size_t i = 0; i < SLICE_LISTS; i++) {
        nd_array list = nd_borrow(lists[i].at, ND_I64, ND_SHAPE(lists[i].count));
        BD_TRY(bd_graph_add_constant(graph, node->name, &list, &inputs[1 + i], err));
    }
    return bd_replace_with(graph, node, "Slice",
                           &(bd_node_spec){.inputs = inputs, .input_count = BD_COUNT(inputs)}, err);
}

/* PyTorch's expand_as, before an operator that broadcasts by itself. */
static void skip_expansion(bd_node *node)
{
    for (size_t i = 0; i < 2; i++) {
        const bd_node *expand = bd_producer(node->inputs[i], "Expand"),
                      *shape = bd_producer(bd_input(expand, 1), "Shape");
        if (bd_is_whole_shape(shape) && shape->inputs[0] == node->inputs[1 - i])
            bd_node_set_input(node, i, expand->inputs[0]);
    }
}

bd_status bd_skip_copies(bd_graph *graph, bd_node *node, bd_error *err)
{
    if (node->op->elementwise == BD_BROADCASTS_ALL && node->input_count == 2)
        skip_expansion(node);
    return bd_is(node, "Slice") ? merge_slices(graph, node, err) : BD_OK;
}
