/* Finds ranks that import could not: those that follow a Reshape to a shape put together at run time. */
#include "model/ops/common.h"
#include "model/passes/rewrite.h"

/* How many extents one part of a shape holds, or -1. */
static int64_t count_extents(const bd_value *part)
{
    if (part->is_constant)
        return nd_count(&part->constant);
    const bd_node *producer = part->producer;
    if (bd_is(producer, "Unsqueeze") && producer->inputs[0]->rank == 0)
        return 1;
    if (!bd_is(producer, "Shape") || producer->inputs[0]->rank < 0)
        return -1;
    int64_t start;
    return bd_shape_range(producer, producer->inputs[0]->rank, &start);
}

static int reshaped_rank(const bd_node *reshape)
{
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
