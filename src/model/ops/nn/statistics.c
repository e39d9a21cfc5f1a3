#include "model/ops/nn/statistics.h"

#include "core/nn/norm/norm.h"
#include "core/ops/elementwise.h"
#include "core/ops/reduce.h"
#include "model/ops/nn/shapes.h"
#include "model/ops/tensor/tensor.h"

/* Leaves x less its mean in `centred`. The caller releases the other two, on failure too. */
static bd_status measure(const nd_array *x, nd_axes axes, const nd_array *centred, nd_array *mean,
                         nd_array *variance, nd_context *ctx)
{
    nd_shape shape;
    BD_TRY(nd_reduced_shape(&x->shape, axes, true, &shape, ctx->err));
    BD_TRY(nd_empty(x->dtype, &shape, ND_C, mean, ctx));
    BD_TRY(nd_empty(x->dtype, &shape, ND_C, variance, ctx));
    BD_TRY(nd_reduce(ND_REDUCE_MEAN, x, axes, mean, ctx));
    BD_TRY(nd_binary(ND_SUB, x, mean, centred, ctx));
    BD_TRY(nd_reduce(ND_REDUCE_SUM_SQUARE, centred, axes, variance, ctx));
    return nd_scalar(ND_DIV, variance, (double)nd_count(x) / (double)nd_count(variance), variance, ctx);
}

static bd_status standardised_axes(const bd_node *node, int rank, nd_axes *out, bd_error *err)
{
    int64_t usual[] = {0, 2, 3, 1};
    nd_array fallback = nd_borrow(usual, ND_I64, ND_SHAPE(bd_attr_int(node, "across_channels", 0) ? 4 : 3));
    const nd_array *given = bd_attr_array(node, "axes");
    bd_ints axes;
    BD_TRY(bd_read_axes(given ? given : &fallback, rank, &axes, err));
    *out = axes.count ? bd_axes_mask(&axes) : ND_AXIS(rank) - 1;
    return BD_OK;
}

static bd_status standardise_infer(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    nd_axes axes;
    BD_TRY(standardised_axes(node, in[0].shape.rank, &axes, err));
    return bd_infer_same(node, in, out, err);
}

static void standardise_stacking(const bd_node *node, const nd_array *in, const nd_array *out BD_UNUSED,
                                 bd_stacking *stacking)
{
    nd_axes axes;
    bd_error ignored;
    if (standardised_axes(node, in[0].shape.rank, &axes, &ignored) == BD_OK)
        stacking->leading = axes_before(axes, in[0].shape.rank);
}

static bd_status standardise_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    nd_axes axes;
    ND_AUTO mean = {0};
    ND_AUTO spread = {0};
    BD_TRY(standardised_axes(node, in[0].shape.rank, &axes, ctx->err));
    BD_TRY(measure(&in[0], axes, &out[0], &mean, &spread, ctx));
    if (!bd_attr_int(node, "normalize_variance", 1))
        return BD_OK;
    BD_TRY(nd_unary(ND_SQRT, &spread, &spread, ctx));
    BD_TRY(nd_scalar(ND_ADD, &spread, bd_attr_float(node, "epsilon", 1e-9F), &spread, ctx));
    return nd_binary(ND_DIV, &out[0], &spread, &out[0], ctx);
}

#define STANDARDISE_FIELDS                                                                                   \
    .name = "MeanVarianceNormalization", .inputs = {1, 1}, .dtypes = ND_FLOATS, .flags = BD_OP_KEEPS_RANK,   \
    .infer = standardise_infer, .stacking = standardise_stacking, .run = standardise_run

static const bd_operator operators[] = {
    {STANDARDISE_FIELDS, .attributes = "across_channels:i normalize_variance:i"},
    {STANDARDISE_FIELDS, .since_opset = 9, .attributes = "axes:I epsilon:f"},
};
BD_OPERATOR_FAMILY(bd_statistics_family, operators);

static bd_status batch_infer(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    BD_TRY(bd_expect_rank(&in[0], "the input", 2, ND_MAX_RANK, err));
    for (size_t i = 1; i < node->input_count; i++)
        BD_TRY(bd_expect_shape(&in[i], node->inputs[i]->name, ND_SHAPE(in[0].shape.dims[1]), err));
    for (size_t i = 0; i < node->output_count; i++)
        out[i].shape = in[i].shape;
    return BD_OK;
}

/* out = momentum * running + (1 - momentum) * measured, which it overwrites. */
static bd_status update_running(const bd_node *node, const nd_array *running, const nd_array *measured,
                                const nd_array *out, nd_context *ctx)
{
    double momentum = bd_attr_float(node, "momentum", 0.9F);
    BD_TRY(nd_scalar(ND_MUL, running, momentum, out, ctx));
    BD_TRY(nd_scalar(ND_MUL, measured, 1 - momentum, measured, ctx));
    return nd_binary(ND_ADD, out, measured, out, ctx);
}

static bd_status batch_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    int rank = in[0].shape.rank;
    ND_AUTO centred = {0};
    ND_AUTO mean = {0};
    ND_AUTO variance = {0};
    ND_AUTO scale = {0};
    ND_AUTO shift = {0};
    BD_TRY(nd_empty(in[0].dtype, &in[0].shape, ND_C, &centred, ctx));
    BD_TRY(measure(&in[0], (ND_AXIS(rank) - 1) & ~ND_AXIS(1), &centred, &mean, &variance, ctx));
    nd_array statistics[] = {in[1], in[2], nd_borrow_as(&mean, &in[1].shape),
                             nd_borrow_as(&variance, &in[1].shape)};
    BD_TRY(nd_batch_norm_factors(statistics, bd_attr_float(node, "epsilon", 1e-5F), in[0].dtype, &scale,
                                 &shift, ctx));
    nd_array scales = nd_borrow_along(&scale, 1, rank), shifts = nd_borrow_along(&in[2], 1, rank);
    BD_TRY(nd_scale_shift(&centred, &scales, &shifts, &out[0], ctx));
    for (size_t i = 1; i < node->output_count; i++)
        if (node->outputs[i])
            BD_TRY(update_running(node, &in[i + 2], &statistics[i + 1], &out[i], ctx));
    return BD_OK;
}

const bd_operator bd_measuring_batch_norm = {.name = "MeasuringBatchNormalization",
                                             .inputs = {5, 5},
                                             .outputs = {1, 3},
                                             .dtypes = ND_FLOATS,
                                             .flags = BD_OP_KEEPS_RANK,
                                             .infer = batch_infer,
                                             .run = batch_run};
