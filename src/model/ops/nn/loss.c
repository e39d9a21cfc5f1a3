/* The negative log likelihood of labels, from log probabilities or from raw scores. */
#include "core/ops/copy.h"
#include "core/ops/index.h"
#include "core/ops/reduce.h"
#include "model/ops/nn/shapes.h"

enum {
    MEAN,
    SUM,
    NONE,
};

typedef struct loss {
    int reduction;
    bool ignores;
    int64_t ignored;
} loss;

static bd_status loss_prepare(bd_node *node, bd_error *err)
{
    loss *state = node->state;
    *state =
        (loss){.ignores = bd_attr(node, "ignore_index"), .ignored = bd_attr_int(node, "ignore_index", 0)};
    BD_TRY(bd_attr_choice(node, "reduction", (const char *[]){"mean", "sum", "none", NULL}, &state->reduction,
                          err));
    BD_TRY(bd_expect_dtype(node, 1, BD_INDEX_TYPES, err));
    return bd_expect_alike(node, BD_INPUT(0) | BD_INPUT(2), err);
}

static bd_status loss_infer(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    BD_TRY(bd_expect_rank(&in[0], "the scores", 2, ND_MAX_RANK, err));
    nd_shape labels = in[0].shape;
    labels.rank--;
    for (int axis = 1; axis < labels.rank; axis++)
        labels.dims[axis] = labels.dims[axis + 1];
    BD_TRY(bd_expect_shape(&in[1], "the labels", &labels, err));
    out[0].shape = ((const loss *)node->state)->reduction == NONE ? labels : *ND_SCALAR;
    if (node->output_count > 1)
        out[1].shape = in[0].shape;
    return bd_expect_shape(bd_optional(node, in, 2), "the weights", ND_SHAPE(in[0].shape.dims[1]), err);
}

static void loss_stacking(const bd_node *node, const nd_array *in BD_UNUSED, const nd_array *out BD_UNUSED,
                          bd_stacking *stacking)
{
    *stacking = (bd_stacking){((const loss *)node->state)->reduction == NONE, BD_INPUT(0) | BD_INPUT(1)};
}

static double loss_scratch(const bd_node *node, const nd_array *in, const nd_array *out BD_UNUSED)
{
    bool keeps_logs = node->op->variant && !bd_node_output(node, 1);
    return (double)nd_count(&in[1]) * (double)(sizeof(int64_t) + 1 + 2 * nd_dtype_size(in[0].dtype)) +
           (keeps_logs ? (double)nd_array_bytes(&in[0]) : 0);
}

/* Fills `losses` and `weights`, which have the labels' shape. Both are 0 where a label is ignored. */
static bd_status weigh_labels(const bd_node *node, const nd_array *in, const nd_array *logs,
                              const nd_array *losses, const nd_array *weights, nd_context *ctx)
{
    loss state = *(const loss *)node->state;
    ND_AUTO labels = {0};
    ND_AUTO is_ignored = {0};
    uint64_t zero_bits = 0;
    nd_array ignored = nd_borrow(&state.ignored, ND_I64, ND_SCALAR);
    nd_array first = nd_borrow(&zero_bits, ND_I64, ND_SCALAR),
             zero = nd_borrow(&zero_bits, logs->dtype, ND_SCALAR);
    BD_TRY(nd_converted(&in[1], ND_I64, &labels, ctx));
    BD_TRY(nd_zeros(ND_BOOL, &labels.shape, ND_C, &is_ignored, ctx));
    if (state.ignores)
        BD_TRY(nd_binary(ND_EQUAL, &labels, &ignored, &is_ignored, ctx));
    BD_TRY(nd_where(&is_ignored, &first, &labels, &labels, ctx));

    nd_shape one_class = logs->shape;
    one_class.dims[1] = 1;
    nd_array places = nd_borrow_as(&labels, &one_class), picked = nd_borrow_as(losses, &one_class);
    BD_TRY(nd_take_along(logs, 1, &places, &picked, ctx));
    BD_TRY(bd_node_input(node, 2) ? nd_take(&in[2], 0, &labels, weights, ctx) : nd_fill(weights, 1, ctx));
    BD_TRY(nd_unary(ND_NEG, losses, losses, ctx));
    BD_TRY(nd_binary(ND_MUL, losses, weights, losses, ctx));
    BD_TRY(nd_where(&is_ignored, &zero, losses, losses, ctx));
    return nd_where(&is_ignored, &zero, weights, weights, ctx);
}

/* The `variant` says that the input holds raw scores. */
static bd_status loss_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    ND_AUTO unread = {0};
    const nd_array *logs = !node->op->variant ? &in[0] : bd_node_output(node, 1) ? &out[1] : &unread;
    if (logs == &unread)
        BD_TRY(nd_empty(in[0].dtype, &in[0].shape, ND_C, &unread, ctx));
    if (node->op->variant)
        BD_TRY(nd_softmax_along(ND_LOG_SOFTMAX, &in[0], 1, logs, ctx));

    ND_AUTO losses = {0};
    ND_AUTO weights = {0};
    BD_TRY(nd_empty(in[0].dtype, &in[1].shape, ND_C, &losses, ctx));
    BD_TRY(nd_empty(in[0].dtype, &in[1].shape, ND_C, &weights, ctx));
    BD_TRY(weigh_labels(node, in, logs, &losses, &weights, ctx));
    int reduction = ((const loss *)node->state)->reduction;
    if (reduction == NONE)
        return nd_copy(&losses, &out[0], ctx);
    BD_TRY(nd_reduce(ND_REDUCE_SUM, &losses, ND_ALL_AXES, &out[0], ctx));
    if (reduction == SUM)
        return BD_OK;
    double room;
    nd_array total = nd_borrow(&room, in[0].dtype, ND_SCALAR);
    BD_TRY(nd_reduce(ND_REDUCE_SUM, &weights, ND_ALL_AXES, &total, ctx));
    return nd_binary(ND_DIV, &out[0], &total, &out[0], ctx);
}

#define LOSS_FIELDS                                                                                          \
    .since_opset = 12, .inputs = {2, 3}, .dtypes = ND_FLOATS, .attributes = "ignore_index:i reduction:s",    \
    .state_size = sizeof(loss), .prepare = loss_prepare, .infer = loss_infer, .stacking = loss_stacking,     \
    .scratch = loss_scratch, .run = loss_run

static const bd_operator operators[] = {
    {.name = "NegativeLogLikelihoodLoss", LOSS_FIELDS},
    {.name = "SoftmaxCrossEntropyLoss", LOSS_FIELDS, .outputs = {1, 2}, .variant = true},
};
BD_OPERATOR_FAMILY(bd_loss_family, operators);
