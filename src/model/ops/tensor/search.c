/* Operators that choose elements by their values. */
#include "core/ops/index.h"
#include "model/ops/tensor/tensor.h"

typedef struct ranking {
    int64_t axis;
    bool largest;
} ranking;

/* The result is always sorted, which `sorted = 0` allows too. */
static bd_status top_prepare(bd_node *node, bd_error *err BD_UNUSED)
{
    keep_axis(node, -1);
    ((ranking *)node->state)->largest = bd_attr_int(node, "largest", 1) != 0;
    node->outputs[1]->dtype = ND_I64;
    node->outputs[1]->rank = node->inputs[0]->rank;
    return BD_OK;
}

static bd_status top_infer(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    int axis;
    int64_t count;
    BD_TRY(check_axis(node, &in[0], &axis, err));
    BD_TRY(bd_read_int(bd_input_or_attr(node, in, 1, "k"), "k", &count, err));
    if (count < 0 || count > in[0].shape.dims[axis])
        return bd_fail(err, BD_INVALID, "k is %" PRId64 "; expected 0 to %" PRId64, count,
                       in[0].shape.dims[axis]);
    out[0].shape = in[0].shape;
    out[0].shape.dims[axis] = count;
    out[1].shape = out[0].shape;
    return BD_OK;
}

/* A widened row, a heap of keys and positions, and a pick for each result. */
static double top_scratch(const bd_node *node, const nd_array *in, const nd_array *out)
{
    return nd_top_scratch(in, axis_in(node, in), out);
}

static bd_status top_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    const ranking *state = node->state;
    return nd_top(&in[0], axis_in(node, &in[0]), state->largest, &out[0], &out[1], ctx);
}

/* The caller releases *out, on failure too. */
static bd_status find_true(const nd_array *mask, nd_array *out, nd_context *ctx)
{
    BD_TRY(allocate_within(ND_I64, ND_SHAPE(mask->shape.rank, nd_count_true(mask)), out, ctx));
    return nd_find_true(mask, out, ctx);
}

static bd_status nonzero_compute(const bd_node *node BD_UNUSED, const nd_array *in, nd_array *out,
                                 nd_context *ctx)
{
    ND_AUTO mask = {0};
    BD_TRY(nd_converted(&in[0], ND_BOOL, &mask, ctx));
    return find_true(&mask, &out[0], ctx);
}

static bd_status compress_prepare(bd_node *node, bd_error *err)
{
    keep_axis(node, 0);
    return bd_expect_dtype(node, 1, ND_TYPE(ND_BOOL), err);
}

static bd_status compress_compute(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    nd_array x = bd_attr(node, "axis") ? in[0] : nd_borrow_as(&in[0], ND_SHAPE(nd_count(&in[0])));
    int axis;
    BD_TRY(check_axis(node, &x, &axis, ctx->err));
    BD_TRY(bd_expect_rank(&in[1], "condition", 1, 1, ctx->err));

    /* Either may be the longer: what lies past the end of the other is dropped. */
    nd_array mask = nd_borrow_range(&in[1], 0, 0, BD_MIN(in[1].shape.dims[0], x.shape.dims[axis]), 1);
    ND_AUTO chosen = {0};
    BD_TRY(find_true(&mask, &chosen, ctx));
    nd_shape shape = x.shape;
    shape.dims[axis] = nd_count(&chosen);
    BD_TRY(allocate_within(x.dtype, &shape, &out[0], ctx));
    return nd_take(&x, axis, &chosen, &out[0], ctx);
}

#define TOP_K                                                                                                \
    .name = "TopK", .outputs = {2, 2}, .dtypes = ND_NUMBERS, .flags = BD_OP_KEEPS_RANK,                      \
    .state_size = sizeof(ranking), .prepare = top_prepare, .infer = top_infer,                               \
    .stacking = stack_before_axis, .scratch = top_scratch, .run = top_run

static const bd_operator operators[] = {
    {TOP_K, .inputs = {1, 1}, .attributes = "axis:i k:i!"},
    {TOP_K, .since_opset = 10, .inputs = {2, 2}, .attributes = "axis:i largest:i sorted:i",
     .shape_inputs = BD_INPUT(1)},
    {.name = "NonZero",
     .since_opset = 9,
     .inputs = {1, 1},
     .dtypes = ND_NUMBERS | ND_TYPE(ND_BOOL),
     .variant = 2,
     .prepare = integers_prepare,
     .compute = nonzero_compute},
    {.name = "Compress",
     .since_opset = 9,
     .inputs = {2, 2},
     .dtypes = ND_ANY_TYPE,
     .attributes = "axis:i",
     .state_size = sizeof(int64_t),
     .prepare = compress_prepare,
     .compute = compress_compute},
};

BD_OPERATOR_FAMILY(bd_search_family, operators);
