/* Operators that rescale each run of elements along an axis. */
#include <float.h>

#include "core/ops/index.h"
#include "core/ops/reduce.h"
#include "model/ops/tensor/tensor.h"

typedef struct scaling {
    int64_t axis;
    bool flattens; /* before opset 13, a run takes in every axis from `axis` on */
    nd_reduce_op norm;
} scaling;

static bd_status softmax_prepare(bd_node *node, bd_error *err BD_UNUSED)
{
    scaling *state = node->state;
    state->flattens = !node->op->domain && node->opset < 13;
    keep_axis(node, state->flattens ? 1 : -1);
    return BD_OK;
}

static bd_status scaling_infer(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    int axis;
    BD_TRY(check_axis(node, &in[0], &axis, err));
    return bd_infer_same(node, in, out, err);
}

/* Borrows `a` in a shape where a run lies along the node's axis. */
static nd_array as_runs(const bd_node *node, const nd_array *a)
{
    if (!((const scaling *)node->state)->flattens)
        return *a;
    int axis = axis_in(node, a);
    nd_shape shape = a->shape;
    shape.dims[axis] = nd_shape_span(&a->shape, axis, a->shape.rank);
    shape.rank = axis + 1;
    return nd_borrow_as(a, &shape);
}

static bd_status softmax_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    nd_array x = as_runs(node, &in[0]);
    nd_array y = as_runs(node, &out[0]);
    return nd_softmax_along(node->op->variant, &x, axis_in(node, &in[0]), &y, ctx);
}

/* Room for one value for each of x's runs. */
static bd_status per_run(const nd_array *x, int axis, nd_dtype dtype, nd_array *out, nd_context *ctx)
{
    nd_shape shape = x->shape;
    shape.dims[axis] = 1;
    return nd_empty(dtype, &shape, ND_C, out, ctx);
}

static bd_status hardmax_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    int axis = axis_in(node, &in[0]);
    nd_array x = as_runs(node, &in[0]);
    nd_array y = as_runs(node, &out[0]);
    ND_AUTO positions = {0};
    ND_AUTO zero_and_one = {0};
    BD_TRY(per_run(&x, axis, ND_I64, &positions, ctx));
    BD_TRY(nd_linspace(x.dtype, 0, 1, 2, &zero_and_one, ctx));
    BD_TRY(nd_arg_reduce(ND_ARGMAX, &x, ND_AXIS(axis), &positions, ctx));
    return nd_one_hot(&positions, axis, &zero_and_one, &y, ctx);
}

static bd_status normalize_prepare(bd_node *node, bd_error *err)
{
    keep_axis(node, -1);
    int64_t order = bd_attr_int(node, "p", 2);
    if (order != 1 && order != 2)
        return bd_fail(err, BD_UNSUPPORTED, "p is %" PRId64 "; expected 1 or 2", order);
    ((scaling *)node->state)->norm = order == 1 ? ND_REDUCE_L1 : ND_REDUCE_L2;
    return BD_OK;
}

static bd_status normalize_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    int axis = axis_in(node, &in[0]);
    ND_AUTO norms = {0};
    BD_TRY(per_run(&in[0], axis, in[0].dtype, &norms, ctx));
    BD_TRY(nd_reduce(((const scaling *)node->state)->norm, &in[0], ND_AXIS(axis), &norms, ctx));
    /* No other norm is smaller than this, and it leaves a run of zeros as it is. */
    BD_TRY(nd_scalar(ND_MAX, &norms, in[0].dtype == ND_F32 ? FLT_TRUE_MIN : DBL_TRUE_MIN, &norms, ctx));
    return nd_binary(ND_DIV, &in[0], &norms, &out[0], ctx);
}

#define SCALING(onnx_name)                                                                                   \
    .name = (onnx_name), .inputs = {1, 1}, .dtypes = ND_FLOATS, .flags = BD_OP_KEEPS_RANK,                   \
    .state_size = sizeof(scaling), .infer = scaling_infer, .stacking = stack_before_axis

#define SOFTMAX(onnx_name, op)                                                                               \
    SCALING(onnx_name), .attributes = "axis:i", .in_place = BD_INPUT(0), .variant = (op),                    \
                        .prepare = softmax_prepare, .device = BD_DEVICE_LANES, .run = softmax_run

static const bd_operator operators[] = {
    {SOFTMAX("Softmax", ND_SOFTMAX)},
    {SOFTMAX("LogSoftmax", ND_LOG_SOFTMAX)},
    {SOFTMAX("SoftmaxDerivative", ND_SOFTMAX_DERIVATIVE), .domain = BATCHD_DOMAIN},
    {SCALING("Hardmax"), .attributes = "axis:i", .prepare = softmax_prepare, .run = hardmax_run},
    {SCALING("LpNormalization"), .attributes = "axis:i p:i", .prepare = normalize_prepare,
     .device = BD_DEVICE_LANES, .run = normalize_run},
};

BD_OPERATOR_FAMILY(bd_softmax_family, operators);
