/* Finds ranks that import could not: those that follow a Reshape to a shape put together at run time. */
#include "model/ops/common.h"
#include "model/passes/rewrite.h"

/* How many extents a constant range of a Shape holds, or -1. */
static int64_t count_sliced(const bd_node *slice)
{
    const bd_node *shape = bd_producer(slice->inputs[0], "Shape");
    const nd_array *starts = bd_node_constant(slice, 1), *ends = bd_node_constant(slice, 2);
    const nd_array *steps = bd_node_constant(slice, 4);
    int64_t ends_at[2], first;
    bd_error ignored;
    if (!shape || shape->inputs[0]->rank < 0 || !starts || !ends ||
        bd_read_int(starts, "", &ends_at[0], &ignored) != BD_OK ||
        bd_read_int(ends, "", &ends_at[1], &ignored) != BD_OK ||
        (bd_input(slice, 4) && (!steps || bd_read_int(steps, "", &first, &ignored) != BD_OK || first != 1)))
        return -1;
    int64_t count = bd_shape_range(shape, shape->inputs[0]->rank, &first);
    for (int i = 0; i < 2; i++)
        ends_at[i] = ends_at[i] < 0 ? BD_MAX(ends_at[i] + count, 0) : BD_MIN(ends_at[i], count);
    return BD_MAX(ends_at[1] - ends_at[0], 0);
}

/* How many extents one part of a shape holds, or -1. */
static int64_t count_extents(const bd_value *part)
{
    if (part->is_constant)
        return nd_count(&part->constant);
    const bd_node *producer = part->producer;
    if (bd_is(producer, "Unsqueeze") && producer->inputs[0]->rank == 0)
        return 1;
    if (bd_is(producer, "Slice"))
        return count_sliced(producer);
    if (!bd_is(producer, "Shape") || producer->inputs[0]->rank < 0)
        return -1;
    int64_t start;
    return bd_shape_range(producer, producer->inputs[0]->rank, &start);
}

static int reshaped_rank(const bd_node *reshape)
{
    if (bd_producer(reshape->inputs[1], "Shape"))
        return (int)count_extents(reshape->inputs[1]);
    const bd_node *concat = bd_producer(reshape->inputs[1], "Concat");
    int64_t rank = concat ? 0 : -1;
    for (size_t i = 0; rank >= 0 && i < concat->input_count; i++) {
        int64_t count = count_extents(concat->inputs[i]);
        rank = count < 0 || rank + count > ND_MAX_RANK ? -1 : rank + count;
    }
    return (int)rank;
}

bd_status bd_find_rank(bd_graph *graph BD_UNUSED, bd_node *node, bd_error *err BD_UNUSED)
{
    bd_value *result = bd_result(node);
    bool keeps_axes = bd_is(node, "ReduceMean") && bd_attr_int(node, "keepdims", 1);
    if (result->rank >= 0)
        return BD_OK;
    if (bd_is(node, "Reshape"))
        result->rank = reshaped_rank(node);
    else if (keeps_axes || (node->op->flags & BD_OP_KEEPS_RANK))
        result->rank = node->inputs[0]->rank;
    else if (node->op->elementwise >= BD_BROADCASTS_TO_INPUT)
        result->rank = bd_broadcast_rank(node);
    return BD_OK;
}
