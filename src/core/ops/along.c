/* The ops of reduce.h that keep the shape, and work on dense rows. */
#include <math.h>

#include "core/array/layout.h"
#include "core/ops/kernels/reduce.h"
#include "core/ops/move.h"
#include "core/profiler/record.h"
#include "core/threads/workers.h"

typedef struct rows {
    nd_dtype dtype;
    const void *x;
    void *out; /* may be x */
    int64_t length;
    nd_job_kind kind;
    int op; /* as in a job of that kind */
} rows;

/* Runs `work` on the rows along `axis`, in a copy unless x and out already hold them densely as job->dtype.
 */
static bd_status for_rows(const char *name, nd_range_fn *work, rows *job, const nd_array *x, int axis,
                          const nd_array *out, nd_context *ctx)
{
    BD_TRY(nd_check_dtype(name, out, ND_TYPE(x->dtype), ctx->err));
    BD_TRY(nd_check_shape(name, out, &x->shape, ctx->err));
    BD_TRY(nd_check_writable(out, ctx->err));
    ND_AUTO source = {0};
    ND_AUTO target = {0};
    ND_AUTO copy = {0};
    BD_TRY(nd_axis_to_end(x, axis, &source, ctx->err));
    BD_TRY(nd_axis_to_end(out, axis, &target, ctx->err));
    if (nd_count(x) == 0)
        return BD_OK;
    if (ctx->stream) {
        if (nd_clobbers(&target, &source))
            BD_TRY(nd_scratch_copy(&source, x->dtype, &copy, ctx));
        return nd_submit(&(nd_job){job->kind, job->op, .axes = ND_AXIS(x->shape.rank - 1),
                                   .operands = {target, copy.buffer ? copy : source}},
                         ctx);
    }
    bool is_direct = x->dtype == job->dtype && nd_is_dense(&source, ND_C) && nd_is_dense(&target, ND_C) &&
                     !nd_clobbers(out, x);
    if (!is_direct)
        BD_TRY(nd_scratch_copy(&source, job->dtype, &copy, ctx));
    job->x = is_direct ? x->data : copy.data;
    job->out = is_direct ? out->data : copy.data;
    job->length = source.shape.dims[source.shape.rank - 1];
    nd_parallel_for(nd_count(x) / job->length, 2 * job->length + 32, work, job);
    if (!is_direct)
        nd_move(&copy, &target, ctx->stream);
    return BD_OK;
}

static void softmax_of_doubles(nd_softmax_op op, const double *x, double *out, int64_t length)
{
    double maximum = -INFINITY, others = 0, ties = 0; /* apart, for the digits of a logarithm near 0 */
    for (int64_t i = 0; i < length; i++)
        maximum = fmax(maximum, x[i]);
    for (int64_t i = 0; i < length; i++) {
        double offset = x[i] - maximum, term = exp(offset);
        out[i] = op == ND_LOG_SOFTMAX ? offset : term;
        others += offset == 0 ? 0 : term;
        ties += offset == 0;
    }
    double sum = others + ties, log_sum = log1p(others + (ties - 1));
    for (int64_t i = 0; i < length; i++) {
        double s = out[i] / sum;
        out[i] = op == ND_LOG_SOFTMAX ? out[i] - log_sum : op == ND_SOFTMAX ? s : s * (1 - s);
    }
}

static void softmax_rows(void *context, int64_t begin, int64_t end)
{
    const rows *job = context;
    int64_t length = job->length, at = begin * length;
    if (job->dtype == ND_F32)
        nd_reduce_kernels()->softmax((nd_softmax_op)job->op, (const float *)job->x + at,
                                     (float *)job->out + at, end - begin, length);
    else
        for (; at < end * length; at += length)
            softmax_of_doubles((nd_softmax_op)job->op, (const double *)job->x + at, (double *)job->out + at,
                               length);
}

bd_status nd_softmax_along(nd_softmax_op op, const nd_array *x, int axis, const nd_array *out,
                           nd_context *ctx)
{
    static const char *const names[] = {"softmax", "log_softmax", "softmax_derivative"};
    BD_TRY(nd_check_dtype(names[op], x, ND_FLOATS, ctx->err));
    BD_TRY(nd_axis_resolve(&axis, x->shape.rank, ctx->err));
    rows job = {x->dtype, .kind = ND_JOB_SOFTMAX, .op = (int)op};
    return ND_PROFILED(for_rows(names[op], softmax_rows, &job, x, axis, out, ctx), ctx, "softmax", names[op],
                       .in = {x}, .out = out, .axes = ND_AXIS(axis));
}

#define DEFINE_SCAN(name, type, start, next)                                                                 \
    static void name(void *context, int64_t begin, int64_t end)                                              \
    {                                                                                                        \
        const rows *job = context;                                                                           \
        for (int64_t row = begin; row < end; row++) {                                                        \
            type total = (start);                                                                            \
            for (int64_t i = 0; i < job->length; i++) {                                                      \
                int64_t at = row * job->length + (job->op & ND_CUMSUM_REVERSE ? job->length - 1 - i : i);    \
                type before = total, element = ((const type *)job->x)[at];                                   \
                total = (next);                                                                              \
                ((type *)job->out)[at] =                                                                     \
                    job->op & ND_CUMSUM_EXCLUSIVE ? before : total; /* NOLINT(bugprone-macro-parentheses) */ \
            }                                                                                                \
        }                                                                                                    \
    }
DEFINE_SCAN(cumsum_doubles, double, 0, total + element)
DEFINE_SCAN(cumsum_integers, uint64_t, 0, total + element)
DEFINE_SCAN(cumprod_doubles, double, 1, (total * element))
DEFINE_SCAN(cumprod_integers, uint64_t, 1, (total * element))

static bd_status scan(const char *name, nd_range_fn *of_doubles, nd_range_fn *of_integers, const nd_array *x,
                      int axis, bool exclusive, bool reverse, const nd_array *out, nd_context *ctx)
{
    BD_TRY(nd_check_dtype(name, x, ND_NUMBERS, ctx->err));
    BD_TRY(nd_axis_resolve(&axis, x->shape.rank, ctx->err));
    bool is_float = ND_TYPE(x->dtype) & ND_FLOATS;
    rows job = {is_float ? ND_F64 : ND_I64, .kind = ND_JOB_CUMSUM,
                .op = (exclusive ? ND_CUMSUM_EXCLUSIVE : 0) | (reverse ? ND_CUMSUM_REVERSE : 0)};
    return ND_PROFILED(for_rows(name, is_float ? of_doubles : of_integers, &job, x, axis, out, ctx), ctx,
                       "scan", name, .in = {x}, .out = out, .axes = ND_AXIS(axis));
}

bd_status nd_cumsum(const nd_array *x, int axis, bool exclusive, bool reverse, const nd_array *out,
                    nd_context *ctx)
{
    return scan("cumsum", cumsum_doubles, cumsum_integers, x, axis, exclusive, reverse, out, ctx);
}

bd_status nd_cumprod(const nd_array *x, int axis, bool exclusive, bool reverse, const nd_array *out,
                     nd_context *ctx)
{
    if (ctx->stream)
        return bd_fail(ctx->err, BD_UNSUPPORTED, "cumprod does not run on a device");
    return scan("cumprod", cumprod_doubles, cumprod_integers, x, axis, exclusive, reverse, out, ctx);
}
