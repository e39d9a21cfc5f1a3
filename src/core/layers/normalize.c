#include "core/layers/normalize.h"

#include "base/util.h"
#include "core/ops/copy.h"
#include "core/ops/elementwise.h"
#include "core/ops/reduce.h"
#include "core/profiler/record.h"

bd_status nd_scale_shift(const nd_array *x, const nd_array *scale, const nd_array *shift, const nd_array *out,
                         bd_error *err)
{
    if (scale)
        BD_TRY(nd_binary(ND_MUL, x, scale, out, err));
    else if (out->data != x->data)
        BD_TRY(nd_copy(x, out, err));
    return shift ? nd_binary(ND_ADD, out, shift, out, err) : BD_OK;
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
static bd_status invert_deviation(const nd_array *a, float epsilon, bd_error *err)
{
    BD_TRY(nd_scalar(ND_ADD, a, epsilon, a, err));
    BD_TRY(nd_unary(ND_SQRT, a, a, err));
    return nd_unary(ND_RECIPROCAL, a, a, err);
}

static bd_status report(const nd_array *statistic, const nd_array *out, bd_error *err)
{
    if (!out)
        return BD_OK;
    nd_array rows = nd_as(out, &statistic->shape);
    return nd_cast(statistic, &rows, err);
}

static bd_status standardize(const nd_array *x, const nd_norm *norm, const nd_array *out,
                             const nd_array *mean, const nd_array *inverse_deviation, bd_error *err)
{
    int first = x->shape.rank - norm->axes;
    int64_t length = nd_shape_span(&x->shape, first, x->shape.rank);
    nd_array rows = nd_as(x, ND_SHAPE(nd_shape_span(&x->shape, 0, first), length));
    nd_array results = nd_as(out, &rows.shape);
    ND_AUTO statistic = {0};
    BD_TRY(nd_zeros(x->dtype, ND_SHAPE(rows.shape.dims[0], 1), ND_C, &statistic, err));
    if (!norm->rms)
        BD_TRY(nd_reduce(ND_REDUCE_MEAN, &rows, ND_AXIS(1), &statistic, err));
    BD_TRY(report(&statistic, mean, err));
    BD_TRY(nd_binary(ND_SUB, &rows, &statistic, &results, err));
    BD_TRY(nd_reduce(ND_REDUCE_SUM_SQUARE, &results, ND_AXIS(1), &statistic, err));
    BD_TRY(nd_scalar(ND_DIV, &statistic, (double)length, &statistic, err));
    BD_TRY(invert_deviation(&statistic, norm->epsilon, err));
    BD_TRY(report(&statistic, inverse_deviation, err));
    return nd_binary(ND_MUL, &results, &statistic, &results, err);
}

bd_status nd_normalize(const nd_array *x, const nd_norm *norm, const nd_array *out, const nd_array *mean,
                       const nd_array *inverse_deviation, bd_error *err)
{
    if (x->dtype != ND_F32 || mean || inverse_deviation)
        BD_TRY(ND_PROFILED(standardize(x, norm, out, mean, inverse_deviation, err), err, "layers",
                           "standardize", .in = {x}, .out = out));
    else if (nd_spans_row(norm->scale, x, norm->axes) && nd_spans_row(norm->bias, x, norm->axes))
        return nd_layer_norm(x, norm, out, err);
    else
        BD_TRY(nd_layer_norm(x, &(nd_norm){norm->axes, norm->epsilon, norm->rms}, out, err));
    return nd_scale_shift(out, norm->scale, norm->bias, out, err);
}

bd_status nd_batch_norm_factors(const nd_array statistics[4], float epsilon, nd_dtype dtype, nd_array *scale,
                                nd_array *shift, bd_error *err)
{
    ND_AUTO gain = {0};
    ND_AUTO mean = {0};
    BD_TRY(nd_converted(&statistics[0], dtype, &gain, err));
    BD_TRY(nd_converted(&statistics[1], dtype, shift, err));
    BD_TRY(nd_converted(&statistics[2], dtype, &mean, err));
    BD_TRY(nd_converted(&statistics[3], dtype, scale, err));
    BD_TRY(invert_deviation(scale, epsilon, err));
    BD_TRY(nd_binary(ND_MUL, scale, &gain, scale, err));
    BD_TRY(nd_binary(ND_MUL, &mean, scale, &mean, err));
    return nd_binary(ND_SUB, shift, &mean, shift, err);
}
