/* Reductions of one tensor or a pair, positions of extremes, and running sums and products. */
#include "core/ops/reduce.h"
#include "model/ops/tensor/tensor.h"

typedef struct reduction {
    int64_t axis;         /* of ArgMax and ArgMin */
    const nd_array *axes; /* the attribute, or NULL */
    int op;
    bool keeps_axes, none_means_all;
} reduction;

/* The axes may come as an input, after those that are reduced. */
static size_t axes_input(const bd_node *node)
{
    return (size_t)node->op->inputs.min;
}

static bd_status reduce_prepare(bd_node *node, bd_error *err)
{
    reduction *state = node->state;
    *state = (reduction){.axes = bd_attr_array(node, "axes"),
                         .op = node->op->variant,
                         .keeps_axes = bd_attr_int(node, "keepdims", 1) != 0,
                         .none_means_all = !bd_attr_int(node, "noop_with_empty_axes", 0)};
    const nd_array *axes = known_list(node, axes_input(node), "axes");
    if (state->keeps_axes)
        set_known_rank(node, node->inputs[0]->rank);
    else if (axes && nd_count(axes) > 0)
        set_known_rank(node, node->inputs[0]->rank - nd_count(axes));
    BD_TRY(bd_expect_alike(node, BD_INPUT(axes_input(node)) - 1, err));
    return bd_expect_dtype(node, axes_input(node), BD_INDEX_TYPES, err);
}

static bd_status std_prepare(bd_node *node, bd_error *err)
{
    BD_TRY(reduce_prepare(node, err));
    int64_t correction = bd_attr_int(node, "correction", 1);
    if (correction != 0 && correction != 1)
        return bd_fail(err, BD_UNSUPPORTED, "correction is %" PRId64 "; expected 0 or 1", correction);
    ((reduction *)node->state)->op = correction ? ND_REDUCE_STD : ND_REDUCE_STD_POPULATION;
    return BD_OK;
}

static bd_status reduced_axes(const bd_node *node, const nd_array *in, nd_axes *out, bd_error *err)
{
    const reduction *state = node->state;
    const nd_array *given = bd_node_input(node, axes_input(node)) ? &in[axes_input(node)] : state->axes;
    bd_ints axes;
    BD_TRY(bd_read_axes(given, in[0].shape.rank, &axes, err));
    *out = axes.count == 0 && state->none_means_all ? ND_AXIS(in[0].shape.rank) - 1 : bd_axes_mask(&axes);
    return BD_OK;
}

static bd_status reduce_infer(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    if (axes_input(node) == 2)
        BD_TRY(bd_expect_shape(&in[1], "the second input", &in[0].shape, err));
    nd_axes axes;
    BD_TRY(reduced_axes(node, in, &axes, err));
    const reduction *state = node->state;
    return nd_reduced_shape(&in[0].shape, axes, state->keeps_axes, &out[0].shape, err);
}

static void reduce_stacking(const bd_node *node, const nd_array *in, const nd_array *out BD_UNUSED,
                            bd_stacking *stacking)
{
    nd_axes axes;
    bd_error unused;
    if (reduced_axes(node, in, &axes, &unused) == BD_OK)
        stacking->leading = axes_before(axes, in[0].shape.rank);
    stacking->row_inputs = BD_INPUT(axes_input(node)) - 1;
}

static bd_status reduce_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    const reduction *state = node->state;
    nd_axes axes;
    BD_TRY(reduced_axes(node, in, &axes, ctx->err));
    if (axes_input(node) == 2)
        return nd_reduce_pair(state->op, &in[0], &in[1], axes, &out[0], ctx);
    return nd_reduce(state->op, &in[0], axes, &out[0], ctx);
}

static bd_status arg_prepare(bd_node *node, bd_error *err)
{
    BD_TRY(reduce_prepare(node, err));
    reduction *state = node->state;
    keep_axis(node, 0);
    if (bd_attr_int(node, "select_last_index", 0))
        state->op = state->op == ND_ARGMAX ? ND_ARGMAX_LAST : ND_ARGMIN_LAST;
    node->outputs[0]->dtype = ND_I64;
    set_known_rank(node, node->inputs[0]->rank - !state->keeps_axes);
    return BD_OK;
}

static bd_status arg_infer(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    const reduction *state = node->state;
    int axis;
    BD_TRY(check_axis(node, &in[0], &axis, err));
    return nd_reduced_shape(&in[0].shape, ND_AXIS(axis), state->keeps_axes, &out[0].shape, err);
}

static bd_status arg_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    const reduction *state = node->state;
    return nd_arg_reduce(state->op, &in[0], ND_AXIS(axis_in(node, &in[0])), &out[0], ctx);
}

typedef struct running_sum {
    bool is_exclusive, is_reversed;
} running_sum;

static bd_status cumsum_prepare(bd_node *node, bd_error *err)
{
    *(running_sum *)node->state =
        (running_sum){bd_attr_int(node, "exclusive", 0) != 0, bd_attr_int(node, "reverse", 0) != 0};
    return bd_expect_dtype(node, 1, BD_INDEX_TYPES, err);
}

static bd_status cumsum_infer(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    int axis;
    BD_TRY(bd_expect_single(&in[1], "axis", err));
    BD_TRY(bd_axis(bd_int_at(&in[1], 0), in[0].shape.rank, &axis, err));
    return bd_infer_same(node, in, out, err);
}

static int cumsum_axis(const nd_array *in)
{
    return (int)(bd_int_at(&in[1], 0) + in[0].shape.rank) % in[0].shape.rank;
}

static void cumsum_stacking(const bd_node *node BD_UNUSED, const nd_array *in, const nd_array *out BD_UNUSED,
                            bd_stacking *stacking)
{
    stacking->leading = cumsum_axis(in);
}

static bd_status cumsum_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    const running_sum *state = node->state;
    return (node->op->variant ? nd_cumprod : nd_cumsum)(&in[0], cumsum_axis(in), state->is_exclusive,
                                                        state->is_reversed, &out[0], ctx);
}

#define REDUCING(onnx_name, op, types, count)                                                                \
    .name = (onnx_name), .inputs = {count, (count) + 1}, .dtypes = (types), .shape_inputs = BD_INPUT(count), \
    .variant = (op), .state_size = sizeof(reduction), .infer = reduce_infer, .stacking = reduce_stacking,    \
    .device = BD_DEVICE_LANES, .run = reduce_run

#define REDUCE(...)                                                                                          \
    REDUCING(__VA_ARGS__, 1), .attributes = "axes:I keepdims:i noop_with_empty_axes:i",                      \
                              .prepare = reduce_prepare

#define PAIR(onnx_name, op)                                                                                  \
    REDUCING(onnx_name, op, ND_FLOATS, 2), .domain = BATCHD_DOMAIN, .attributes = "axes:I keepdims:i",       \
                                           .prepare = reduce_prepare

#define ARG(onnx_name, op)                                                                                   \
    .name = (onnx_name), .inputs = {1, 1}, .dtypes = ND_NUMBERS,                                             \
    .attributes = "axis:i keepdims:i select_last_index:i", .variant = (op), .state_size = sizeof(reduction), \
    .prepare = arg_prepare, .infer = arg_infer, .stacking = stack_before_axis, .device = BD_DEVICE_LANES,    \
    .run = arg_run

#define RUNNING(onnx_name, since)                                                                            \
    .name = (onnx_name), .since_opset = (since), .inputs = {2, 2}, .dtypes = ND_NUMBERS,                     \
    .attributes = "exclusive:i reverse:i", .flags = BD_OP_KEEPS_RANK, .shape_inputs = BD_INPUT(1),           \
    .state_size = sizeof(running_sum), .prepare = cumsum_prepare, .infer = cumsum_infer,                     \
    .stacking = cumsum_stacking, .run = cumsum_run

static const bd_operator operators[] = {
    {REDUCE("ReduceL1", ND_REDUCE_L1, ND_NUMBERS)},
    {REDUCE("ReduceL2", ND_REDUCE_L2, ND_NUMBERS)},
    {REDUCE("ReduceLogSum", ND_REDUCE_LOG_SUM, ND_NUMBERS)},
    {REDUCE("ReduceLogSumExp", ND_REDUCE_LOG_SUM_EXP, ND_NUMBERS)},
    {REDUCE("ReduceMax", ND_REDUCE_MAX, ND_NUMBERS | ND_TYPE(ND_BOOL))},
    {REDUCE("ReduceMean", ND_REDUCE_MEAN, ND_NUMBERS)},
    {REDUCE("ReduceMin", ND_REDUCE_MIN, ND_NUMBERS | ND_TYPE(ND_BOOL))},
    {REDUCE("ReduceProd", ND_REDUCE_PROD, ND_NUMBERS)},
    {REDUCE("ReduceSum", ND_REDUCE_SUM, ND_NUMBERS)},
    {REDUCE("ReduceSumSquare", ND_REDUCE_SUM_SQUARE, ND_NUMBERS)},
    {REDUCING("Std", ND_REDUCE_STD, ND_FLOATS, 1), .domain = BATCHD_DOMAIN,
     .attributes = "axes:I keepdims:i correction:i", .prepare = std_prepare},
    {PAIR("CosineSimilarity", ND_COSINE)},
    {PAIR("ManhattanDistance", ND_MANHATTAN)},
    {ARG("ArgMax", ND_ARGMAX)},
    {ARG("ArgMin", ND_ARGMIN)},
    {RUNNING("CumSum", 11), .device = BD_DEVICE_LANES},
    {RUNNING("CumProd", 26), .variant = true},
};

BD_OPERATOR_FAMILY(bd_reduce_family, operators);
