/* Operators that give the same elements another shape, and so move nothing. */
#include "model/ops/tensor/tensor.h"

static bd_status reshape_prepare(bd_node *node, bd_error *err)
{
    *(bool *)node->state = bd_attr_int(node, "allowzero", 0) != 0;
    const nd_array *shape = bd_node_constant(node, 1);
    set_known_rank(node, shape ? nd_count(shape) : -1);
    return bd_expect_dtype(node, 1, BD_INDEX_TYPES, err);
}

/* Works out the extent that is -1, if there is one. False unless the shape then holds `count` elements. */
static bool fit_count(nd_shape *shape, int64_t count)
{
    int64_t *free_extent = NULL;
    int64_t known = 1;
    for (int axis = 0; axis < shape->rank; axis++) {
        if (shape->dims[axis] == -1 && !free_extent)
            free_extent = &shape->dims[axis];
        else if (shape->dims[axis] < 0 || !bd_checked_mul(known, shape->dims[axis], &known))
            return false;
    }
    if (!free_extent)
        return known == count;
    if (known == 0 || count % known != 0)
        return false;
    *free_extent = count / known;
    return true;
}

static bd_status reshape_infer(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    bool zero_copies = !*(const bool *)node->state;
    nd_shape *shape = &out[0].shape;
    bd_ints wanted;
    BD_TRY(bd_read_ints(&in[1], "shape", &wanted, err));
    BD_TRY(bd_set_rank(shape, wanted.count, err));
    for (int axis = 0; axis < shape->rank; axis++) {
        shape->dims[axis] = wanted.at[axis];
        if (wanted.at[axis] != 0 || !zero_copies)
            continue;
        BD_TRY(bd_expect_rank(&in[0], "the input", axis + 1, ND_MAX_RANK, err));
        shape->dims[axis] = in[0].shape.dims[axis];
    }
    if (!fit_count(shape, nd_count(&in[0])))
        return bd_fail(err, BD_INVALID, "cannot reshape %s to %s", nd_shape_text(&in[0].shape).text,
                       nd_shape_text(shape).text);
    return BD_OK;
}

/* ReshapedShape gives the shape of a Reshape's result from that of its input. */
static bd_status reshaped_prepare(bd_node *node, bd_error *err)
{
    BD_TRY(reshape_prepare(node, err));
    set_known_rank(node, 1);
    return BD_OK;
}

static bd_status reshaped_infer(const bd_node *node BD_UNUSED, const nd_array *in, nd_array *out,
                                bd_error *err BD_UNUSED)
{
    out[0].shape = *ND_SHAPE(nd_count(&in[1]));
    return BD_OK;
}

static bd_status reshaped_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    nd_array operands[] = {{0}, in[1]}, result = {0};
    BD_TRY(read_shape(&in[0], &operands[0].shape, ctx->err));
    BD_TRY(reshape_infer(node, operands, &result, ctx->err));
    nd_array extents = nd_borrow(result.shape.dims, ND_I64, &out->shape);
    return nd_copy(&extents, out, ctx);
}

static bd_status flatten_prepare(bd_node *node, bd_error *err BD_UNUSED)
{
    keep_axis(node, 1);
    set_known_rank(node, 2);
    return BD_OK;
}

static bd_status flatten_infer(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    const nd_shape *shape = &in[0].shape;
    int axis = shape->rank;
    if (*(const int64_t *)node->state != axis)
        BD_TRY(check_axis(node, &in[0], &axis, err));
    out[0].shape = *ND_SHAPE(nd_shape_span(shape, 0, axis), nd_shape_span(shape, axis, shape->rank));
    return BD_OK;
}

/* `variant` is what each listed axis adds to the rank. */
static bd_status squeeze_prepare(bd_node *node, bd_error *err)
{
    const nd_array *axes = known_list(node, 1, "axes");
    if (axes && nd_count(axes) > 0 && node->inputs[0]->rank >= 0)
        set_known_rank(node, node->inputs[0]->rank + node->op->variant * nd_count(axes));
    return bd_expect_dtype(node, 1, BD_INDEX_TYPES, err);
}

static bd_status squeeze_infer(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    const nd_shape *shape = &in[0].shape;
    bd_ints axes;
    BD_TRY(bd_read_axes(bd_input_or_attr(node, in, 1, "axes"), shape->rank, &axes, err));
    uint32_t listed = bd_axes_mask(&axes);
    out[0].shape.rank = 0;
    for (int axis = 0; axis < shape->rank; axis++) {
        bool is_dropped = listed ? listed >> axis & 1 : shape->dims[axis] == 1;
        if (!is_dropped)
            out[0].shape.dims[out[0].shape.rank++] = shape->dims[axis];
        else if (shape->dims[axis] != 1)
            return bd_fail(err, BD_INVALID, "cannot squeeze axis %d of %s; expected an extent of 1", axis,
                           nd_shape_text(shape).text);
    }
    return BD_OK;
}

static bd_status unsqueeze_infer(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    const nd_array *list = bd_input_or_attr(node, in, 1, "axes");
    if (!list)
        return bd_fail(err, BD_INVALID, "axes is missing");
    bd_ints axes;
    BD_TRY(bd_set_rank(&out[0].shape, in[0].shape.rank + nd_count(list), err));
    BD_TRY(bd_read_axes(list, out[0].shape.rank, &axes, err));
    uint32_t added = bd_axes_mask(&axes);
    for (int axis = 0, next = 0; axis < out[0].shape.rank; axis++)
        out[0].shape.dims[axis] = added >> axis & 1 ? 1 : in[0].shape.dims[next++];
    return BD_OK;
}

#define RESHAPING(onnx_name) .name = (onnx_name), .dtypes = ND_ANY_TYPE, .flags = BD_OP_RESHAPES

static const bd_operator operators[] = {
    {RESHAPING("Reshape"), .inputs = {2, 2}, .attributes = "allowzero:i", .shape_inputs = BD_INPUT(1),
     .state_size = sizeof(bool), .prepare = reshape_prepare, .infer = reshape_infer},
    {.name = "ReshapedShape",
     .domain = BD_INTERNAL_DOMAIN,
     .inputs = {2, 2},
     .dtypes = ND_TYPE(ND_I64),
     .attributes = "allowzero:i",
     .state_size = sizeof(bool),
     .prepare = reshaped_prepare,
     .infer = reshaped_infer,
     .run = reshaped_run},
    {RESHAPING("Flatten"), .inputs = {1, 1}, .attributes = "axis:i", .state_size = sizeof(int64_t),
     .prepare = flatten_prepare, .infer = flatten_infer},
    {RESHAPING("Squeeze"), .inputs = {1, 2}, .attributes = "axes:I", .shape_inputs = BD_INPUT(1),
     .variant = -1, .prepare = squeeze_prepare, .infer = squeeze_infer},
    {RESHAPING("Unsqueeze"), .inputs = {1, 2}, .attributes = "axes:I", .shape_inputs = BD_INPUT(1),
     .variant = 1, .prepare = squeeze_prepare, .infer = unsqueeze_infer},
    {RESHAPING("ExpandDims"), .domain = BD_MICROSOFT_DOMAIN, .inputs = {2, 2}, .shape_inputs = BD_INPUT(1),
     .variant = 1, .prepare = squeeze_prepare, .infer = unsqueeze_infer},
};

BD_OPERATOR_FAMILY(bd_reshape_family, operators);
