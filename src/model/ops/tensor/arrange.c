/* Operators that copy a view of their input: permuted, repeated or reversed. */
#include "model/ops/tensor/arrange.h"

#include "core/array/layout.h"
#include "model/ops/tensor/tensor.h"

/* The state is the permutation, which is empty if the attribute is absent. */
static bd_status transpose_prepare(bd_node *node, bd_error *err)
{
    const nd_array *permutation = bd_attr_array(node, "perm");
    int rank = permutation ? (int)BD_MIN(nd_count(permutation), ND_MAX_RANK) : 0;
    if (rank > 0)
        set_known_rank(node, rank);
    return bd_read_axes(permutation, rank, node->state, err);
}

static int source_axis(const bd_node *node, int rank, int axis)
{
    const bd_ints *permutation = node->state;
    return permutation->count ? (int)permutation->at[axis] : rank - 1 - axis;
}

static bd_status transpose_infer(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    int listed = ((const bd_ints *)node->state)->count;
    if (listed)
        BD_TRY(bd_expect_rank(&in[0], "the input", listed, listed, err));
    int rank = out[0].shape.rank = in[0].shape.rank;
    for (int axis = 0; axis < rank; axis++)
        out[0].shape.dims[axis] = in[0].shape.dims[source_axis(node, rank, axis)];
    return BD_OK;
}

static void transpose_stacking(const bd_node *node, const nd_array *in, const nd_array *out BD_UNUSED,
                               bd_stacking *stacking)
{
    int rank = in[0].shape.rank;
    while (stacking->leading < rank && source_axis(node, rank, stacking->leading) == stacking->leading)
        stacking->leading++;
}

static bool transpose_view(const bd_node *node, const nd_array *in, const nd_array *out BD_UNUSED,
                           size_t output BD_UNUSED, bd_layout *layout)
{
    for (int axis = 0; axis < in->shape.rank; axis++)
        layout->strides[axis] = in->strides[source_axis(node, in->shape.rank, axis)];
    return true;
}

static nd_array moved(const bd_node *node, const nd_array *x)
{
    bd_move move = bd_move_of(node, &x->shape);
    nd_array split = nd_borrow_as(x, &move.shape);
    return nd_borrow_permuted(&split, move.order);
}

static bool move_keeps_order(const bd_node *node, const nd_array *in, const nd_array *out BD_UNUSED)
{
    nd_array view = moved(node, in);
    return nd_is_dense(&view, ND_C);
}

static bd_status move_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    nd_array view = moved(node, in), dense = nd_borrow_as(out, &view.shape);
    return nd_copy(&view, &dense, ctx);
}

static bd_status expand_infer(const bd_node *node BD_UNUSED, const nd_array *in, nd_array *out, bd_error *err)
{
    BD_TRY(read_shape(&in[1], &out[0].shape, err));
    return nd_shape_broadcast(&in[0].shape, &out[0].shape, &out[0].shape, err);
}

static void expand_stacking(const bd_node *node BD_UNUSED, const nd_array *in, const nd_array *out,
                            bd_stacking *stacking)
{
    if (in[0].shape.rank == out[0].shape.rank)
        stacking->leading = equal_prefix(&in[0], &out[0], in[0].shape.rank);
}

static bd_status expand_run(const bd_node *node BD_UNUSED, const nd_array *in, nd_array *out, nd_context *ctx)
{
    return nd_copy(&in[0], &out[0], ctx);
}

enum {
    TO_SPACE,
    TO_DEPTH
};

typedef struct blocks {
    int64_t side, area;
    int channel_leads; /* mode CRD: a channel's blocks lie together in the deep tensor */
} blocks;

static bd_status blocks_prepare(bd_node *node, bd_error *err)
{
    blocks *state = node->state;
    state->side = bd_attr_int(node, "blocksize", 0);
    if (state->side < 1 || !bd_checked_mul(state->side, state->side, &state->area))
        return bd_fail(err, BD_INVALID, "blocksize is %" PRId64 "; expected a small positive number",
                       state->side);
    return bd_attr_choice(node, "mode", (const char *[]){"DCR", "CRD", NULL}, &state->channel_leads, err);
}

static bd_status blocks_infer(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    const blocks *state = node->state;
    BD_TRY(bd_expect_rank(&in[0], "the input", 4, 4, err));
    out[0].shape = in[0].shape;
    for (int axis = 1; axis < 4; axis++) {
        int64_t factor = axis == 1 ? state->area : state->side;
        int64_t *extent = &out[0].shape.dims[axis];
        bool grows = (axis == 1) == (node->op->variant == TO_DEPTH);
        if (grows ? !bd_checked_mul(*extent, factor, extent) : *extent % factor != 0)
            return bd_fail(err, BD_INVALID, "axis %d of %s does not suit a blocksize of %" PRId64, axis,
                           nd_shape_text(&in[0].shape).text, state->side);
        if (!grows)
            *extent /= factor;
    }
    return BD_OK;
}

bd_move bd_move_of(const bd_node *node, const nd_shape *input)
{
    if (node->op->prepare == transpose_prepare) {
        bd_move move = {*input};
        for (int axis = 0; axis < input->rank; axis++)
            move.order[axis] = source_axis(node, input->rank, axis);
        return move;
    }
    const blocks *state = node->state;
    const int64_t *dims = input->dims, side = state->side;
    if (node->op->variant == TO_DEPTH) {
        nd_shape wide = {6, {dims[0], dims[1], dims[2] / side, side, dims[3] / side, side}};
        return state->channel_leads ? (bd_move){wide, {0, 1, 3, 5, 2, 4}}
                                    : (bd_move){wide, {0, 3, 5, 1, 2, 4}};
    }
    if (state->channel_leads)
        return (bd_move){{6, {dims[0], dims[1] / state->area, side, side, dims[2], dims[3]}},
                         {0, 1, 4, 2, 5, 3}};
    return (bd_move){{6, {dims[0], side, side, dims[1] / state->area, dims[2], dims[3]}}, {0, 3, 4, 1, 5, 2}};
}

/* The state is the batch axis. */
static bd_status reverse_prepare(bd_node *node, bd_error *err)
{
    int64_t batch_axis = bd_attr_int(node, "batch_axis", 1);
    if ((batch_axis != 0 && batch_axis != 1) || bd_attr_int(node, "time_axis", 0) != 1 - batch_axis)
        return bd_fail(err, BD_INVALID, "batch_axis and time_axis must be 0 and 1, in either order");
    *(int *)node->state = (int)batch_axis;
    return bd_expect_dtype(node, 1, BD_INDEX_TYPES, err);
}

static bd_status reverse_infer(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    BD_TRY(bd_expect_rank(&in[0], "the input", 2, ND_MAX_RANK, err));
    BD_TRY(
        bd_expect_shape(&in[1], "sequence_lens", ND_SHAPE(in[0].shape.dims[*(const int *)node->state]), err));
    return bd_infer_same(node, in, out, err);
}

static bd_status reverse_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    int batch_axis = *(const int *)node->state;
    int64_t steps = in[0].shape.dims[1 - batch_axis];
    BD_TRY(nd_copy(&in[0], &out[0], ctx));
    for (int64_t row = 0; row < in[0].shape.dims[batch_axis]; row++) {
        int64_t length = bd_int_at(&in[1], row);
        if (length < 0 || length > steps)
            return bd_fail(ctx->err, BD_INVALID, "sequence_lens holds %" PRId64 "; expected 0 to %" PRId64,
                           length, steps);
        if (length == 0)
            continue;
        nd_array from = nd_borrow_range(&in[0], batch_axis, row, 1, 1);
        nd_array to = nd_borrow_range(&out[0], batch_axis, row, 1, 1);
        from = nd_borrow_range(&from, 1 - batch_axis, length - 1, length, -1);
        to = nd_borrow_range(&to, 1 - batch_axis, 0, length, 1);
        BD_TRY(nd_copy(&from, &to, ctx));
    }
    return BD_OK;
}

#define BLOCKS(onnx_name, direction)                                                                         \
    .name = (onnx_name), .inputs = {1, 1}, .dtypes = ND_ANY_TYPE, .attributes = "blocksize:i! mode:s",       \
    .flags = BD_OP_KEEPS_RANK, .variant = (direction), .state_size = sizeof(blocks),                         \
    .prepare = blocks_prepare, .infer = blocks_infer, .stacking = bd_stack_examples,                         \
    .device = BD_DEVICE_LANES, .run = move_run

static const bd_operator operators[] = {
    {.name = "Transpose",
     .inputs = {1, 1},
     .dtypes = ND_ANY_TYPE,
     .attributes = "perm:I",
     .flags = BD_OP_KEEPS_RANK,
     .state_size = sizeof(bd_ints),
     .prepare = transpose_prepare,
     .infer = transpose_infer,
     .view = transpose_view,
     .stacking = transpose_stacking,
     .keeps_order = move_keeps_order,
     .device = BD_DEVICE_LANES,
     .run = move_run},
    {.name = "Expand",
     .since_opset = 8,
     .inputs = {2, 2},
     .dtypes = ND_ANY_TYPE,
     .shape_inputs = BD_INPUT(1),
     .infer = expand_infer,
     .stacking = expand_stacking,
     .keeps_order = always_in_order,
     .device = BD_DEVICE_LANES,
     .run = expand_run},
    {BLOCKS("DepthToSpace", TO_SPACE)},
    {BLOCKS("SpaceToDepth", TO_DEPTH)},
    {.name = "ReverseSequence",
     .since_opset = 10,
     .inputs = {2, 2},
     .dtypes = ND_ANY_TYPE,
     .attributes = "batch_axis:i time_axis:i",
     .flags = BD_OP_KEEPS_RANK,
     .state_size = sizeof(int),
     .prepare = reverse_prepare,
     .infer = reverse_infer,
     .run = reverse_run},
};

BD_OPERATOR_FAMILY(bd_arrange_family, operators);
