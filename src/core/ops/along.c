/* The ops of reduce.h that keep the shape, and work on dense rows or columns. */
#include <math.h>

#include "base/util.h"
#include "core/array/layout.h"
#include "core/ops/kernels/rows.h"
#include "core/ops/move.h"
#include "core/profiler/record.h"
#include "core/threads/workers.h"

enum {
    PANEL = 256, /* columns in one item of work */
};

typedef struct rows {
    nd_dtype dtype;
    const void *x;
    void *out; /* may be x */
    int64_t length;
    int64_t
        inner; /* the extent after the axis if that stays where it is, and the lines are columns; else 1 */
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
    job->length = x->shape.dims[axis];
    const nd_array *from = job->inner > 1 ? x : &source, *to = job->inner > 1 ? out : &target;
    bool is_direct =
        x->dtype == job->dtype && nd_is_dense(from, ND_C) && nd_is_dense(to, ND_C) && !nd_clobbers(out, x);
    if (!is_direct)
        BD_TRY(nd_scratch_copy(from, job->dtype, &copy, ctx));
    job->x = is_direct ? x->data : copy.data;
    job->out = is_direct ? out->data : copy.data;
    nd_parallel_for(nd_count(x) / job->length / job->inner * bd_ceil_div(job->inner, PANEL),
                    2 * job->length * BD_MIN(job->inner, PANEL) + 32, work, job);
    if (!is_direct)
        nd_move(&copy, to, ctx->stream);
    return BD_OK;
}

/* Where an item's columns begin, and how many they are. */
static int64_t find_panel(const rows *job, int64_t item, int64_t *width)
{
    int64_t panels = bd_ceil_div(job->inner, PANEL), column = item % panels * PANEL;
    *width = BD_MIN(job->inner - column, PANEL);
    return item / panels * job->length * job->inner + column;
}

static void softmax_panels(void *context, int64_t begin, int64_t end)
{
    const rows *job = context;
    for (int64_t item = begin, width; item < end; item++) {
        int64_t at = find_panel(job, item, &width);
        nd_rows_kernels()->softmax_columns((nd_softmax_op)job->op, (const float *)job->x + at,
                                           (float *)job->out + at, job->length, width, job->inner);
    }
}

static void softmax_short_rows(void *context, int64_t begin, int64_t end)
{
    const rows *job = context;
    const int64_t length = job->length;
    float columns[ND_SHORT_ROW * ND_TURNED_ROWS];
    for (; begin < end; begin += ND_TURNED_ROWS) {
        int64_t count = BD_MIN(end - begin, ND_TURNED_ROWS);
        nd_rows_kernels()->turn_rows((const float *)job->x + begin * length, count, length, columns);
        nd_rows_kernels()->softmax_columns((nd_softmax_op)job->op, columns, columns, length, count,
                                           ND_TURNED_ROWS);
        float *out = (float *)job->out + begin * length;
        for (int64_t i = 0; i < length; i++)
            for (int64_t row = 0; row < count; row++)
                out[row * length + i] = columns[i * ND_TURNED_ROWS + row];
    }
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
        nd_rows_kernels()->softmax((nd_softmax_op)job->op, (const float *)job->x + at, (float *)job->out + at,
                                   end - begin, length);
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
    int64_t length = x->shape.dims[axis], inner = nd_shape_span(&x->shape, axis + 1, x->shape.rank);
    bool takes_columns = x->dtype == ND_F32 && inner >= 8 && length <= ND_SOFTMAX_COLUMN;
    rows job = {x->dtype, .inner = takes_columns ? inner : 1, .kind = ND_JOB_SOFTMAX, .op = (int)op};
    nd_range_fn *work = takes_columns                                  ? softmax_panels
                        : x->dtype == ND_F32 && length <= ND_SHORT_ROW ? softmax_short_rows
                                                                       : softmax_rows;
    return ND_PROFILED(for_rows(names[op], work, &job, x, axis, out, ctx), ctx, "softmax", names[op],
                       .in = {x}, .out = out, .axes = ND_AXIS(axis));
}

// NOLINTBEGIN(bugprone-macro-parentheses)
#define DEFINE_SCAN(name, type, start, next)                                                                 \
    static void name(void *context, int64_t begin, int64_t end)                                              \
    {                                                                                                        \
        const rows job = *(const rows *)context;                                                             \
        const bool is_exclusive = job.op & ND_CUMSUM_EXCLUSIVE, is_reversed = job.op & ND_CUMSUM_REVERSE;    \
        const int64_t pitch = is_reversed ? -job.inner : job.inner;                                          \
        for (int64_t item = begin, width; item < end; item++) {                                              \
            int64_t at = find_panel(&job, item, &width) + (is_reversed ? (job.length - 1) * job.inner : 0);  \
            type totals[PANEL], first = (start); /* apart, so that a row's stays in a register */            \
            for (int64_t column = 1; column < width; column++)                                               \
                totals[column] = (start);                                                                    \
            for (int64_t i = 0; i < job.length; i++, at += pitch) {                                          \
                type total = first, element = ((const type *)job.x)[at];                                     \
                first = (next);                                                                              \
                ((type *)job.out)[at] = is_exclusive ? total : first;                                        \
                for (int64_t column = 1; column < width; column++) {                                         \
                    total = totals[column];                                                                  \
                    element = ((const type *)job.x)[at + column];                                            \
                    totals[column] = (next);                                                                 \
                    ((type *)job.out)[at + column] = is_exclusive ? total : totals[column];                  \
                }                                                                                            \
            }                                                                                                \
        }                                                                                                    \
    }
// NOLINTEND(bugprone-macro-parentheses)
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
    int64_t inner = nd_shape_span(&x->shape, axis + 1, x->shape.rank);
    rows job = {is_float ? ND_F64 : ND_I64, .inner = inner >= 4 ? inner : 1, .kind = ND_JOB_CUMSUM,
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
