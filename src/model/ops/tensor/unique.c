#include "core/ops/unique.h"
#include "core/ops/index.h"
#include "model/ops/tensor/tensor.h"

static bd_status unique_prepare(bd_node *node, bd_error *err BD_UNUSED)
{
    keep_axis(node, 0);
    for (size_t i = 0; i < node->output_count; i++) {
        if (!node->outputs[i])
            continue;
        node->outputs[i]->dtype = i ? ND_I64 : node->inputs[0]->dtype;
        node->outputs[i]->rank = i == 0 && bd_attr(node, "axis") ? node->inputs[0]->rank : 1;
    }
    return BD_OK;
}

/* The `variant` marks onnxruntime's own form, which never sorts and does not say where a value first occurs.
 */
static bd_status unique_compute(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    nd_array x = bd_attr(node, "axis") ? in[0] : nd_borrow_as(&in[0], ND_SHAPE(nd_count(&in[0])));
    int axis;
    BD_TRY(check_axis(node, &x, &axis, ctx->err));
    /* Slices without elements take no memory, however many there are. */
    if (nd_unique_scratch(x.shape.dims[axis]) > (double)ctx->allowance->bytes)
        return bd_fail(ctx->err, BD_TOO_LARGE,
                       "sorting %" PRId64 " slices would take more than the %zu bytes allowed",
                       x.shape.dims[axis], ctx->allowance->bytes);
    nd_array slices = x;
    for (int later = axis; later > 0; later--)
        slices = nd_borrow_swapped(&slices, later, later - 1);
    __attribute__((cleanup(nd_distinct_release))) nd_distinct found = {0};
    BD_TRY(nd_unique(&slices, bd_attr_int(node, "sorted", !node->op->variant), &found, ctx));
    const nd_array *lists[] = {&found.first, &found.inverse, &found.counts};
    for (size_t list = node->op->variant ? 1 : 0, i = 1; list < BD_COUNT(lists) && i < node->output_count;
         list++, i++)
        out[i] = nd_retain(lists[list]);
    nd_shape shape = x.shape;
    shape.dims[axis] = nd_count(&found.first);
    BD_TRY(allocate_within(x.dtype, &shape, &out[0], ctx));
    return nd_take(&x, axis, &found.first, &out[0], ctx);
}

#define UNIQUE_FIELDS                                                                                        \
    .name = "Unique", .inputs = {1, 1}, .dtypes = ND_ANY_TYPE, .state_size = sizeof(int64_t),                \
    .prepare = unique_prepare, .compute = unique_compute

static const bd_operator operators[] = {
    {UNIQUE_FIELDS, .since_opset = 11, .outputs = {1, 4}, .attributes = "axis:i sorted:i"},
    {UNIQUE_FIELDS, .domain = BD_MICROSOFT_DOMAIN, .outputs = {1, 3}, .variant = true},
};
BD_OPERATOR_FAMILY(bd_unique_family, operators);
