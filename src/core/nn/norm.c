#include "core/nn/norm.h"

#include "core/nn/common.h"
#include "core/threads/workers.h"

static void normalize_rows(void *context, int64_t begin, int64_t end)
{
    const nd_norm_row *first = context;
    const nd_nn_kernels *kernels = nd_nn_current();
    nd_norm_row row = *first;
    for (int64_t at = begin * row.length; at < end * row.length; at += row.length) {
        row.x = first->x + at;
        row.residual = first->residual ? first->residual + at : NULL;
        row.sum = first->sum + at;
        row.out = first->out + at;
        kernels->normalize(&row);
    }
}

static bd_status normalize(const nd_array *x, const nd_norm *norm, const nd_array *out, bd_error *err)
{
    int rank = x->shape.rank;
    if (norm->axes < 0 || norm->axes > rank)
        return bd_fail(err, BD_INVALID, "cannot normalise %d axes of %s", norm->axes,
                       nd_shape_text(&x->shape).text);
    int64_t count = nd_count(x);
    int64_t length = nd_shape_span(&x->shape, rank - norm->axes, rank);
    BD_TRY(nd_check_floats("the input", x, count, err));
    BD_TRY(nd_check_floats("the residual", norm->residual, count, err));
    BD_TRY(nd_check_floats("the sum", norm->sum, count, err));
    BD_TRY(nd_check_floats("the output", out, count, err));
    BD_TRY(nd_check_floats("the scale", norm->scale, length, err));
    BD_TRY(nd_check_floats("the bias", norm->bias, length, err));
    if (nd_device_is_active())
        return nd_device_norm(x, length, norm, out, err);
    nd_norm_row first = {.length = length,
                         .epsilon = norm->epsilon,
                         .rms = norm->rms,
                         .x = x->data,
                         .residual = nd_floats_of(norm->residual),
                         .scale = nd_floats_of(norm->scale),
                         .bias = nd_floats_of(norm->bias),
                         .sum = norm->sum ? norm->sum->data : out->data,
                         .out = out->data};
    if (count > 0)
        nd_parallel_for(count / length, length, normalize_rows, &first);
    return BD_OK;
}

bd_status nd_layer_norm(const nd_array *x, const nd_norm *norm, const nd_array *out, bd_error *err)
{
    return ND_PROFILED(normalize(x, norm, out, err), err, "nn", "layer_norm", .in = {x}, .out = out);
}
