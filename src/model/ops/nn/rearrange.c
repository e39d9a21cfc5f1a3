/* Rearrange: transposes and the reshapes between them, as one copy or none. Its stages are a chain, and its
 * later inputs are the shapes and axes that they read. */
#include "core/array/layout.h"
#include "core/array/view.h"
#include "core/ops/copy.h"
#include "model/ops/nn/layout.h"
#include "model/ops/nn/stages.h"
#include "model/ops/tensor/arrange.h"

/* A view here gives the elements of a value in their order, whatever shape the value has. */

static bool append(nd_array *view, int64_t extent, int64_t stride)
{
    int last = view->shape.rank - 1;
    if (last >= 0 && view->strides[last] == extent * stride) {
        view->shape.dims[last] *= extent;
        view->strides[last] = stride;
        return true;
    }
    if (view->shape.rank == ND_MAX_RANK)
        return false;
    view->shape.dims[++last] = extent;
    view->strides[last] = stride;
    view->shape.rank++;
    return true;
}

/* Appends the part of `from` that is one axis of the value: `extent` runs of `inner` elements each. */
static bool append_axis(nd_array *view, const nd_array *from, int64_t extent, int64_t inner)
{
    for (int axis = 0; axis < from->shape.rank; axis++) {
        int64_t step = nd_shape_span(&from->shape, axis + 1, from->shape.rank),
                whole = step * from->shape.dims[axis];
        int64_t low = BD_MAX(step, inner), high = BD_MIN(whole, inner * extent);
        if (low < high && (low % step || high % low || whole % high ||
                           !append(view, high / low, from->strides[axis] * (low / step))))
            return false;
    }
    return true;
}

/* False if the axes cut across the view's. */
static bool permute(nd_array *view, const bd_move *move)
{
    const nd_array from = *view;
    const nd_shape *shape = &move->shape;
    view->shape.rank = 0;
    for (int i = 0; i < shape->rank; i++)
        if (!append_axis(view, &from, shape->dims[move->order[i]],
                         nd_shape_span(shape, move->order[i] + 1, shape->rank)))
            return false;
    return true;
}

/* The stages have passed `infer`. False if no one view gives the result. */
static bool follow(const bd_node *node, const nd_array *in, nd_array *view)
{
    const bd_graph *stages = bd_attr(node, BD_STAGES)->graph;
    nd_array operands[2] = {in[0]};
    *view = nd_borrow_as(in, ND_SHAPE(nd_count(in)));
    for (const bd_node *stage = stages->nodes; stage && nd_count(in) > 0; stage = stage->next) {
        const bd_value *setting = bd_node_input(stage, 1);
        if (setting && setting->is_constant)
            operands[1] = setting->constant;
        for (size_t i = 1; i < stages->input_count; i++)
            if (stages->inputs[i] == setting)
                operands[1] = in[i];
        bd_move move = {operands->shape};
        bool moves = !(stage->op->flags & BD_OP_RESHAPES);
        if (moves && stage->op->domain)
            bd_layout_order(stage->op->variant, move.shape.rank, move.order);
        else if (moves)
            move = bd_move_of(stage, &operands->shape);
        nd_array result;
        bd_error ignored;
        if (stage->op->infer(stage, operands, &result, &ignored) != BD_OK || (moves && !permute(view, &move)))
            return false;
        operands->shape = result.shape;
    }
    return true;
}

static bool rearrange_keeps_order(const bd_node *node, const nd_array *in, const nd_array *out BD_UNUSED)
{
    nd_array view;
    return follow(node, in, &view) && nd_is_dense(&view, ND_C);
}

static double rearrange_scratch(const bd_node *node, const nd_array *in, const nd_array *out BD_UNUSED)
{
    nd_array view;
    return follow(node, in, &view) ? 0 : bd_stages_scratch(node, in);
}

static bd_status rearrange_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    nd_array view;
    if (!follow(node, in, &view))
        return bd_stages_run(node, in, out, false, ctx);
    nd_array dense = nd_borrow_as(out, &view.shape);
    return nd_copy(&view, &dense, ctx);
}

static const bd_operator operators[] = {
    {.name = "Rearrange",
     .domain = BD_INTERNAL_DOMAIN,
     .inputs = {1, BD_VARIADIC},
     .dtypes = ND_ANY_TYPE,
     .attributes = "stages:g!",
     .shape_inputs = ~BD_INPUT(0),
     .infer = bd_stages_infer,
     .keeps_order = rearrange_keeps_order,
     .scratch = rearrange_scratch,
     .device = BD_DEVICE_UNFUSED,
     .run = rearrange_run,
     .run_ragged = bd_run_each},
};
BD_OPERATOR_FAMILY(bd_rearrange_family, operators);
