#include "core/nn/norm/norm.h"

#include "core/array/view.h"
#include "core/device/device.h"
#include "core/nn/common/checks.h"
#include "core/nn/norm/kernels.h"
#include "core/ops/copy.h"
#include "core/ops/elementwise.h"
#include "core/ops/reduce.h"
#include "core/profiler/record.h"
#include "core/threads/workers.h"

bd_status nd_scale_shift(const nd_array *x, const nd_array *scale, const nd_array *shift, const nd_array *out,
                         nd_context *ctx)
{
    if (scale)
        BD_TRY(nd_binary(ND_MUL, x, scale, out, ctx));
    else if (out->data != x->data)
        BD_TRY(nd_copy(x, out, ctx));
    return shift ? nd_binary(ND_ADD, out, shift, out, ctx) : BD_OK;
}

bool nd_spans_row(const nd_array *parameter, const nd_array *x, int axes)
{
    if (!parameter)
        return true;
    for (int back = 1; back <= BD_MAX(axes, parameter->shape.rank); back++) {
        int64_t extent =
            back <= parameter->shape.rank ? parameter->shape.dims[parameter->shape.rank - back] : 1;
        if (extent != (back <= axes ? x->shape.dims[x->shape.rank - back] : 1))
            return false;
    }
    return true;
}

/* a = 1 / sqrt(a + epsilon). */
static bd_status invert_deviation(const nd_array *a, float epsilon, nd_context *ctx)
{
    BD_TRY(nd_scalar(ND_ADD, a, epsilon, a, ctx));
    BD_TRY(nd_unary(ND_SQRT, a, a, ctx));
    return nd_unary(ND_RECIPROCAL, a, a, ctx);
}

static bd_status report(const nd_array *statistic, const nd_array *out, nd_context *ctx)
{
    if (!out)
        return BD_OK;
    nd_array rows = nd_borrow_as(out, &statistic->shape);
    return nd_cast(statistic, &rows, ctx);
}

static bd_status standardize(const nd_array *x, const nd_norm *norm, const nd_array *out, nd_context *ctx)
{
    int first = x->shape.rank - norm->axes;
    int64_t length = nd_shape_span(&x->shape, first, x->shape.rank);
    nd_array rows = nd_borrow_as(x, ND_SHAPE(nd_shape_span(&x->shape, 0, first), length));
    nd_array results = nd_borrow_as(out, &rows.shape);
    ND_AUTO statistic = {0};
    BD_TRY(nd_zeros(x->dtype, ND_SHAPE(rows.shape.dims[0], 1), ND_C, &statistic, ctx));
    if (!norm->rms)
        BD_TRY(nd_reduce(ND_REDUCE_MEAN, &rows, ND_AXIS(1), &statistic, ctx));
    BD_TRY(report(&statistic, norm->mean, ctx));
    BD_TRY(nd_binary(ND_SUB, &rows, &statistic, &results, ctx));
    BD_TRY(nd_reduce(ND_REDUCE_SUM_SQUARE, &results, ND_AXIS(1), &statistic, ctx));
    BD_TRY(nd_scalar(ND_DIV, &statistic, (double)length, &statistic, ctx));
    BD_TRY(invert_deviation(&statistic, norm->epsilon, ctx));
    BD_TRY(report(&statistic, norm->inverse_deviation, ctx));
    return nd_binary(ND_MUL, &results, &statistic, &results, ctx);
}

static void normalize_rows(void *context, int64_t begin, int64_t end)
{
    nd_norm_row first = *(const nd_norm_row *)context;
    first.x += begin * first.length;
    first.out += begin * first.length;
    nd_norm_current()->normalize(&first, end - begin);
}

static bd_status run_on_device(const nd_array *x, int64_t length, const nd_norm *norm, const nd_array *out,
                               nd_context *ctx)
{
    const nd_shape *row = ND_SHAPE(length), *rows = ND_SHAPE(length ? nd_count(x) / length : 0, length);
    nd_job job = {ND_JOB_NORM, norm->rms ? ND_NORM_RMS : 0, norm->epsilon,
                  .operands = {nd_operand(out, rows), nd_operand(x, rows), nd_operand(norm->scale, row),
                               nd_operand(norm->bias, row)}};
    return nd_submit(&job, ctx);
}

static bd_status run_kernel(const nd_array *x, const nd_norm *norm, const nd_array *out, nd_context *ctx)
{
    int rank = x->shape.rank;
    int64_t count = nd_count(x);
    int64_t length = nd_shape_span(&x->shape, rank - norm->axes, rank);
    BD_TRY(nd_check_floats("the input", x, count, ctx->err));
    BD_TRY(nd_check_floats("the output", out, count, ctx->err));
    BD_TRY(nd_check_floats("the scale", norm->scale, length, ctx->err));
    BD_TRY(nd_check_floats("the bias", norm->bias, length, ctx->err));
    if (ctx->stream)
        return run_on_device(x, length, norm, out, ctx);
    nd_norm_row first = {.length = length,
                         .epsilon = norm->epsilon,
                         .rms = norm->rms,
                         .x = x->data,

                         .scale = nd_floats_of(norm->scale),
                         .bias = nd_floats_of(norm->bias),

                         .out = out->data};
    if (count > 0)
        nd_parallel_for(count / length, length, normalize_rows, &first);
    return BD_OK;
}

bd_status nd_layer_norm(const nd_array *x, const nd_norm *norm, const nd_array *out, nd_context *ctx)
{
    if (norm->axes < 0 || norm->axes > x->shape.rank)
        return bd_fail(ctx->err, BD_INVALID, "cannot normalise %d axes of %s", norm->axes,
                       nd_shape_text(&x->shape).text);
    bool is_tuned = x->dtype == ND_F32 && !norm->mean && !norm->inverse_deviation;
    nd_norm fused = *norm;
    if (!is_tuned || !nd_spans_row(norm->scale, x, norm->axes) || !nd_spans_row(norm->bias, x, norm->axes)) {
        BD_TRY(nd_check_broadcast(norm->scale, "the scale", &x->shape, ctx->err));
        BD_TRY(nd_check_broadcast(norm->bias, "the bias", &x->shape, ctx->err));
        fused.scale = fused.bias = NULL;
    }
    if (is_tuned)
        BD_TRY(ND_PROFILED(run_kernel(x, &fused, out, ctx), ctx, "nn", "layer_norm", .in = {x}, .out = out));
    else
        BD_TRY(
            ND_PROFILED(standardize(x, norm, out, ctx), ctx, "layers", "standardize", .in = {x}, .out = out));
    return fused.scale || fused.bias ? BD_OK : nd_scale_shift(out, norm->scale, norm->bias, out, ctx);
}

bd_status nd_batch_norm_factors(const nd_array statistics[4], float epsilon, nd_dtype dtype, nd_array *scale,
                                nd_array *shift, nd_context *ctx)
{
    ND_AUTO gain = {0};
    ND_AUTO mean = {0};
    BD_TRY(nd_converted(&statistics[0], dtype, &gain, ctx));
    BD_TRY(nd_converted(&statistics[1], dtype, shift, ctx));
    BD_TRY(nd_converted(&statistics[2], dtype, &mean, ctx));
    BD_TRY(nd_converted(&statistics[3], dtype, scale, ctx));
    BD_TRY(invert_deviation(scale, epsilon, ctx));
    BD_TRY(nd_binary(ND_MUL, scale, &gain, scale, ctx));
    BD_TRY(nd_binary(ND_MUL, &mean, scale, &mean, ctx));
    return nd_binary(ND_SUB, shift, &mean, shift, ctx);
}
