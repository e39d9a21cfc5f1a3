/* The transposes that the channels-last pass puts around the part of a graph that it converts. */
#include "model/ops/nn/layout.h"

#include "core/array/layout.h"
#include "core/ops/copy.h"
#include "model/ops/common.h"

static bd_status prepare_layout(bd_node *node, bd_error *err BD_UNUSED)
{
    *(int *)node->state = node->outputs[0]->rank = (int)bd_attr_int(node, "rank", 0);
    return BD_OK;
}

static nd_array reordered(const bd_node *node, const nd_array *x)
{
    int order[ND_MAX_RANK];
    bd_layout_order(node->op->variant, x->shape.rank, order);
    return nd_borrow_permuted(x, order);
}

static bd_status infer_layout(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    int rank = *(const int *)node->state;
    BD_TRY(bd_expect_rank(&in[0], "the input", rank, rank, err));
    out[0].shape = reordered(node, &in[0]).shape;
    return BD_OK;
}

static bool layout_keeps_order(const bd_node *node, const nd_array *in, const nd_array *out BD_UNUSED)
{
    nd_array view = reordered(node, in);
    return nd_is_dense(&view, ND_C);
}

static bd_status run_layout(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    nd_array view = reordered(node, &in[0]);
    return nd_copy(&view, &out[0], ctx);
}

#define LAYOUT_FIELDS                                                                                        \
    .domain = BD_INTERNAL_DOMAIN, .inputs = {1, 1}, .dtypes = ND_ANY_TYPE, .attributes = "rank:i!",          \
    .state_size = sizeof(int), .prepare = prepare_layout, .infer = infer_layout,                             \
    .stacking = bd_stack_examples, .keeps_order = layout_keeps_order, .device = BD_DEVICE_LANES,             \
    .run = run_layout

static const bd_operator operators[] = {
    {.name = "ChannelsFirst", LAYOUT_FIELDS, .variant = false},
    {.name = "ChannelsLast", LAYOUT_FIELDS, .variant = true},
};
BD_OPERATOR_FAMILY(bd_layout_family, operators);
