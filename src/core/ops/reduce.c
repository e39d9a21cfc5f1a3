/* A reduction sees its input as lines, in a dense copy if it must, folds
 * those into 8-byte results, finishes them and casts them to the output. */
#include "core/ops/reduce.h"

#include <math.h>

#include "base/util.h"
#include "core/ops/kernels/reduce.h"
#include "core/ops/kernels/rows.h"
#include "core/ops/move.h"
#include "core/profiler/record.h"
#include "core/threads/workers.h"

bd_status nd_reduced_shape(const nd_shape *shape, nd_axes axes, bool keep_axes, nd_shape *out, bd_error *err)
{
    BD_TRY(nd_axes_resolve(&axes, shape->rank, err));
    nd_shape reduced = {0};
    for (int axis = 0; axis < shape->rank; axis++)
        if (keep_axes || !(axes & ND_AXIS(axis)))
            reduced.dims[reduced.rank++] = axes & ND_AXIS(axis) ? 1 : shape->dims[axis];
    *out = reduced;
    return BD_OK;
}

typedef struct reduction {
    nd_lines lines;
    int64_t count;      /* of results */
    nd_buffer *held[3]; /* copies of x and y, and the results */
    void *results;      /* room for two sets of them */
} reduction;

static void reduction_release(reduction *r)
{
    for (size_t i = 0; i < BD_COUNT(r->held); i++)
        nd_buffer_release(r->held[i]);
}
#define REDUCTION_AUTO __attribute__((cleanup(reduction_release))) reduction

/* -1 if there is none. */
static int last_long_axis(const nd_array *x, nd_axes axes)
{
    int last = -1;
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (axes & ND_AXIS(axis) && x->shape.dims[axis] != 1)
            last = axis;
    return last;
}

/* Puts the reduced axes side by side where the last of them is. The kept axes stay in order. Each of the
 * three groups gets its extent, and its step if it has a single one. */
static nd_array group_axes(const nd_array *x, nd_axes axes, nd_lines *lines, bool *has_steps)
{
    nd_axes leading = ~axes & (ND_AXIS(last_long_axis(x, axes) + 1) - 1),
            groups[] = {leading, axes, ~axes & ~leading};
    int64_t extents[] = {1, 1, 1};
    nd_array view = {.data = x->data, .dtype = x->dtype};
    *has_steps = true;
    for (int group = 0; group < 3; group++)
        for (int axis = 0; axis < x->shape.rank; axis++) {
            int64_t extent = x->shape.dims[axis], stride = x->strides[axis];
            if (!(groups[group] & ND_AXIS(axis)) || extent == 1)
                continue;
            *has_steps &= extents[group] == 1 || lines->steps[group] == extent * stride;
            extents[group] *= extent;
            lines->steps[group] = stride;
            view.shape.dims[view.shape.rank] = extent;
            view.strides[view.shape.rank++] = stride;
        }
    lines->outer = extents[0];
    lines->length = extents[1];
    lines->inner = extents[2];
    return view;
}

static bd_status make_dense(const nd_array *view, nd_lines *lines, const void **data, nd_buffer **held,
                            nd_context *ctx)
{
    nd_array dense;
    BD_TRY(nd_as_dense(view, lines->dtype, &dense, ctx));
    *held = dense.buffer;
    *data = dense.data;
    lines->steps[0] = lines->length * lines->inner;
    lines->steps[1] = lines->inner;
    lines->steps[2] = 1;
    return BD_OK;
}

static bd_status check_output(const char *name, const nd_array *x, nd_axes axes, const nd_array *out,
                              bd_error *err)
{
    nd_shape expected;
    BD_TRY(nd_reduced_shape(&x->shape, axes, out->shape.rank == x->shape.rank, &expected, err));
    BD_TRY(nd_check_shape(name, out, &expected, err));
    return nd_check_writable(out, err);
}

typedef enum reading {
    READ_AGAIN,
    READ_ONCE,
    READ_ONCE_IN_ANY_ORDER,
} reading;

/* Rows that lie side by side in memory, as in f order, are reduced as columns. */
static void follow_memory(nd_lines *lines)
{
    if (lines->inner != 1 || lines->outer < 2 || labs(lines->steps[0]) >= labs(lines->steps[1]))
        return;
    lines->inner = lines->outer;
    lines->steps[2] = lines->steps[0];
    lines->outer = 1;
}

/* Lays out x, and y unless it is NULL, as lines of `dtype`. */
static bd_status begin(const nd_array *x, const nd_array *y, nd_axes axes, nd_dtype dtype, reading how,
                       reduction *r, nd_context *ctx)
{
    nd_lines *lines = &r->lines;
    bool has_steps;
    nd_array view = group_axes(x, axes, lines, &has_steps);
    bool suits_vectors = lines->length > 0 && lines->length <= INT32_MAX;
    lines->dtype = dtype == ND_F32 && !suits_vectors ? ND_F64 : dtype;
    bool may_stay = lines->dtype == ND_F32 && has_steps && !y && how != READ_AGAIN;
    if (may_stay && how == READ_ONCE_IN_ANY_ORDER)
        follow_memory(lines);
    if (may_stay && lines->inner > 1)
        lines->x = x->data;
    else
        BD_TRY(make_dense(&view, lines, &lines->x, &r->held[0], ctx));
    if (y) {
        view = group_axes(y, axes, lines, &has_steps);
        BD_TRY(make_dense(&view, lines, &lines->y, &r->held[1], ctx));
    }
    r->count = r->lines.outer * r->lines.inner;
    size_t bytes;
    BD_TRY(nd_shape_bytes(ND_SHAPE(2, r->count), ND_F64, &bytes, ctx->err));
    BD_TRY(nd_buffer_new(bytes, &r->held[2], ctx->err));
    r->results = nd_buffer_data(r->held[2]);
    return BD_OK;
}

static void finish(const reduction *r, nd_dtype dtype, const nd_array *out)
{
    nd_array results = nd_borrow(r->results, dtype, &out->shape);
    nd_move(&results, out, NULL);
}

typedef struct folding {
    nd_fold fold;
    const nd_lines *lines;
    uint64_t *results;
} folding;

/* A short row would leave most of a vector empty, so it becomes a column, even if it is the only one. */
static void fold_short_rows(nd_fold fold, const nd_lines *lines, uint64_t *results)
{
    float columns[ND_SHORT_ROW * ND_TURNED_ROWS];
    for (int64_t row = 0; row < lines->outer; row += ND_TURNED_ROWS) {
        int64_t rows = BD_MIN(lines->outer - row, ND_TURNED_ROWS);
        uint64_t pair[2];
        nd_rows_kernels()->turn_rows((const float *)lines->x + row * lines->length, rows, lines->length,
                                     columns);
        nd_lines turned = {ND_F32, columns, NULL, 1, lines->length, BD_MAX(rows, 2), {0, ND_TURNED_ROWS, 1}};
        nd_reduce_kernels()->folds[fold](&turned, rows == 1 ? pair : results + row);
        if (rows == 1)
            results[row] = pair[0];
    }
}

static void fold_range(void *context, int64_t first, int64_t end)
{
    const folding *job = context;
    nd_lines part = *job->lines;
    int64_t results_before = first * part.inner;
    int64_t bytes_before = first * part.steps[0] * (int64_t)nd_dtype_size(part.dtype);
    part.outer = end - first;
    part.x = (const char *)part.x + bytes_before;
    part.y = part.y ? (const char *)part.y + bytes_before : NULL;
    part.centers = part.centers ? part.centers + results_before : NULL;
    if (part.dtype == ND_F32 && part.inner == 1 && part.length <= ND_SHORT_ROW && !part.y && !part.centers)
        fold_short_rows(job->fold, &part, job->results + results_before);
    else if (part.dtype == ND_F32)
        nd_reduce_kernels()->folds[job->fold](&part, job->results + results_before);
    else
        nd_fold_wide(job->fold, &part, job->results + results_before);
}

static void fold_into(void *results, nd_fold fold, const nd_lines *lines)
{
    if (lines->outer > 0 && lines->inner > 0)
        nd_parallel_for(lines->outer, lines->length * lines->inner / 4 + 8, fold_range,
                        &(folding){fold, lines, results});
}

/* Leaves each line's center after the results: its mean, or its maximum where that is finite. */
static void find_centers(reduction *r, bool is_mean)
{
    double *scratch = r->results, *centers = scratch + r->count, length = (double)r->lines.length;
    fold_into(centers, is_mean || length == 0 ? ND_SUM_VALUE : ND_FOLD_MAX, &r->lines);
    for (int64_t i = 0; i < r->count; i++)
        centers[i] = is_mean ? centers[i] / length : isfinite(centers[i]) ? centers[i] : 0;
    r->lines.centers = centers;
    if (!is_mean || r->lines.dtype == ND_F32)
        return;
    /* A sum of doubles rounds, so the mean of a constant needs correcting to be that constant. */
    fold_into(scratch, ND_SUM_OFFSET, &r->lines);
    for (int64_t i = 0; i < r->count; i++)
        centers[i] += scratch[i] / length;
}

static void finish_floats(nd_reduce_op op, const reduction *r)
{
    double *totals = r->results, n = (double)r->lines.length;
    for (int64_t i = 0; i < r->count; i++)
        switch (op) {
        case ND_REDUCE_MEAN:
            totals[i] /= n;
            break;
        case ND_REDUCE_L2:
            totals[i] = sqrt(totals[i]);
            break;
        case ND_REDUCE_LOG_SUM:
        case ND_REDUCE_LOG_SUM_EXP:
            totals[i] = log(totals[i]) + (r->lines.centers ? r->lines.centers[i] : 0);
            break;
        case ND_REDUCE_STD:
        case ND_REDUCE_STD_POPULATION:
            totals[i] = sqrt(totals[i] / (op == ND_REDUCE_STD && n > 0 ? n - 1 : n));
            break;
        default:
            return;
        }
}

static void divide_integers(const reduction *r)
{
    uint64_t *totals = r->results;
    int64_t n = BD_MAX(r->lines.length, 1);
    for (int64_t i = 0; i < r->count; i++)
        totals[i] = r->lines.dtype == ND_I64 ? (uint64_t)((int64_t)totals[i] / n) : totals[i] / (uint64_t)n;
}

/* The maximum of nothing is the type's lowest value, and the minimum its highest. */
static void fill_with_limit(const reduction *r, nd_dtype dtype, bool is_highest)
{
    uint64_t highest = dtype == ND_BOOL ? 1 : UINT64_MAX >> (64 - 8 * nd_dtype_size(dtype)), lowest = 0;
    if (ND_TYPE(dtype) & ND_SIGNED) {
        highest >>= 1;
        lowest = ~highest;
    }
    for (int64_t i = 0; i < r->count; i++)
        if (r->lines.dtype == ND_F64)
            ((double *)r->results)[i] = is_highest ? INFINITY : -INFINITY;
        else
            ((uint64_t *)r->results)[i] = is_highest ? highest : lowest;
}

static const struct {
    const char *name;
    nd_fold fold;
    bool needs_floats;
} reductions[ND_REDUCE_COUNT] = {
    [ND_REDUCE_SUM] = {"sum", ND_SUM_VALUE},
    [ND_REDUCE_MEAN] = {"mean", ND_SUM_VALUE},
    [ND_REDUCE_PROD] = {"prod", ND_FOLD_PROD},
    [ND_REDUCE_L1] = {"l1", ND_SUM_MAGNITUDE},
    [ND_REDUCE_L2] = {"l2", ND_SUM_SQUARE, true},
    [ND_REDUCE_SUM_SQUARE] = {"sum_square", ND_SUM_SQUARE},
    [ND_REDUCE_LOG_SUM] = {"log_sum", ND_SUM_VALUE, true},
    [ND_REDUCE_LOG_SUM_EXP] = {"log_sum_exp", ND_SUM_EXP_OFFSET, true},
    [ND_REDUCE_STD] = {"std", ND_SUM_SQUARED_OFFSET, true},
    [ND_REDUCE_STD_POPULATION] = {"std_population", ND_SUM_SQUARED_OFFSET, true},
    [ND_REDUCE_MAX] = {"max", ND_FOLD_MAX},
    [ND_REDUCE_MIN] = {"min", ND_FOLD_MIN},
};

static nd_dtype working_dtype(nd_dtype dtype, nd_fold fold, bool needs_floats)
{
    if (dtype == ND_F32 && nd_reduce_kernels()->folds[fold])
        return ND_F32;
    if (needs_floats || ND_TYPE(dtype) & ND_FLOATS)
        return ND_F64;
    return dtype == ND_U64 ? ND_U64 : ND_I64;
}

/* A float32 reduction over a large matrix folds its columns first, and then their results. Unlike one
 * long row, that order can follow memory whichever way the matrix lies. Returns the columns' axis, if so. */
static nd_axes axis_to_defer(const nd_array *x, nd_axes axes)
{
    int last = last_long_axis(x, axes);
    if (last < 0 || x->shape.dims[last] < 32 || nd_shape_span(&x->shape, last + 1, x->shape.rank) != 1)
        return 0;
    int64_t rows = 1;
    for (int axis = 0; axis < last; axis++)
        rows *= axes & ND_AXIS(axis) ? x->shape.dims[axis] : 1;
    return rows >= 64 ? ND_AXIS(last) : 0;
}

/* Folds each run of `columns` results into one. */
static void join_columns(reduction *r, nd_fold fold, int64_t columns)
{
    double *partial = r->results;
    r->results = partial + r->count;
    r->count /= columns;
    r->lines.length *= columns;
    nd_fold_wide(fold, &(nd_lines){ND_F64, partial, .outer = r->count, .length = columns, .inner = 1},
                 r->results);
}

static bd_status reduce(nd_reduce_op op, const nd_array *x, nd_axes axes, const nd_array *out,
                        nd_context *ctx)
{
    const char *name = reductions[op].name;
    nd_fold fold = reductions[op].fold;
    bool is_extreme = op == ND_REDUCE_MAX || op == ND_REDUCE_MIN;
    BD_TRY(nd_check_dtype(name, x, ND_NUMBERS | (is_extreme ? ND_TYPE(ND_BOOL) : 0), ctx->err));
    BD_TRY(nd_check_dtype(name, out, ND_TYPE(x->dtype), ctx->err));
    BD_TRY(check_output(name, x, axes, out, ctx->err));
    if (ctx->stream)
        return nd_device_reduce(ND_JOB_REDUCE, (int)op, x, NULL, axes, out, ctx);
    REDUCTION_AUTO r = {0};
    nd_dtype dtype = working_dtype(x->dtype, fold, reductions[op].needs_floats);
    bool has_centers = fold == ND_SUM_SQUARED_OFFSET || fold == ND_SUM_EXP_OFFSET;
    nd_axes deferred = dtype == ND_F32 && !has_centers ? axis_to_defer(x, axes) : 0;
    reading how = has_centers ? READ_AGAIN : is_extreme ? READ_ONCE_IN_ANY_ORDER : READ_ONCE;
    BD_TRY(begin(x, NULL, axes & ~deferred, dtype, how, &r, ctx));

    if (has_centers)
        find_centers(&r, fold == ND_SUM_SQUARED_OFFSET);
    if (is_extreme && r.lines.length == 0)
        fill_with_limit(&r, x->dtype, op == ND_REDUCE_MIN);
    else
        fold_into(r.results, fold, &r.lines);
    if (deferred)
        join_columns(&r, is_extreme ? fold : ND_SUM_VALUE, x->shape.dims[__builtin_ctz(deferred)]);
    bool is_float = ND_TYPE(r.lines.dtype) & ND_FLOATS;
    if (is_float)
        finish_floats(op, &r);
    else if (op == ND_REDUCE_MEAN)
        divide_integers(&r);
    finish(&r, is_float ? ND_F64 : r.lines.dtype, out);
    return BD_OK;
}

bd_status nd_reduce(nd_reduce_op op, const nd_array *x, nd_axes axes, const nd_array *out, nd_context *ctx)
{
    return ND_PROFILED(reduce(op, x, axes, out, ctx), ctx, "reduce", reductions[op].name, .in = {x},
                       .out = out, .axes = axes);
}

static bd_status variance_about(const nd_array *x, const nd_array *means, nd_axes axes, const nd_array *out,
                                nd_context *ctx)
{
    BD_TRY(nd_check_dtype("variance", x, ND_FLOATS, ctx->err));
    BD_TRY(check_output("variance", x, axes, means, ctx->err));
    BD_TRY(check_output("variance", x, axes, out, ctx->err));
    REDUCTION_AUTO r = {0};
    BD_TRY(begin(x, NULL, axes, x->dtype, READ_AGAIN, &r, ctx));
    nd_array centers = nd_borrow((double *)r.results + r.count, ND_F64, &means->shape);
    nd_move(means, &centers, NULL);
    r.lines.centers = centers.data;
    fold_into(r.results, ND_SUM_SQUARED_OFFSET, &r.lines);
    finish_floats(ND_REDUCE_MEAN, &r);
    finish(&r, ND_F64, out);
    return BD_OK;
}

bd_status nd_variance_about(const nd_array *x, const nd_array *means, nd_axes axes, const nd_array *out,
                            nd_context *ctx)
{
    return ND_PROFILED(variance_about(x, means, axes, out, ctx), ctx, "reduce", "variance", .in = {x, means},
                       .out = out, .axes = axes);
}

static const char *const arg_names[] = {"argmax", "argmin", "argmax_last", "argmin_last"};

static bd_status arg_reduce(nd_arg_op op, const nd_array *x, nd_axes axes, const nd_array *out,
                            nd_context *ctx)
{
    nd_fold fold = (nd_fold)(ND_FOLD_ARGMAX + (int)op);
    BD_TRY(nd_check_dtype(arg_names[op], x, ND_NUMBERS | ND_TYPE(ND_BOOL), ctx->err));
    BD_TRY(nd_check_dtype(arg_names[op], out, ND_TYPE(ND_I64), ctx->err));
    BD_TRY(check_output(arg_names[op], x, axes, out, ctx->err));
    if (nd_count(x) == 0 && nd_count(out) > 0)
        return bd_fail(ctx->err, BD_INVALID, "%s has no elements to choose from in shape %s", arg_names[op],
                       nd_shape_text(&x->shape).text);
    if (ctx->stream)
        return nd_device_reduce(ND_JOB_ARG_REDUCE, (int)op, x, NULL, axes, out, ctx);
    REDUCTION_AUTO r = {0};
    BD_TRY(begin(x, NULL, axes, working_dtype(x->dtype, fold, false), READ_ONCE, &r, ctx));
    fold_into(r.results, fold, &r.lines);
    finish(&r, ND_I64, out);
    return BD_OK;
}

bd_status nd_arg_reduce(nd_arg_op op, const nd_array *x, nd_axes axes, const nd_array *out, nd_context *ctx)
{
    return ND_PROFILED(arg_reduce(op, x, axes, out, ctx), ctx, "index_reduce", arg_names[op], .in = {x},
                       .out = out, .axes = axes);
}

static const char *const pair_names[] = {"cosine", "manhattan", "dot"};

static void divide_by_norms(const reduction *r, const void *data)
{
    double *totals = r->results, *squares = totals + r->count;
    nd_lines lines = r->lines;
    lines.x = data;
    fold_into(squares, ND_SUM_SQUARE, &lines);
    for (int64_t i = 0; i < r->count; i++)
        totals[i] /= sqrt(squares[i]);
}

static bd_status reduce_pair(nd_pair_op op, const nd_array *x, const nd_array *y, nd_axes axes,
                             const nd_array *out, nd_context *ctx)
{
    const char *name = pair_names[op];
    BD_TRY(nd_check_dtype(name, x, ND_FLOATS, ctx->err));
    BD_TRY(nd_check_dtype(name, y, ND_TYPE(x->dtype), ctx->err));
    BD_TRY(nd_check_dtype(name, out, ND_TYPE(x->dtype), ctx->err));
    BD_TRY(nd_check_shape(name, y, &x->shape, ctx->err));
    BD_TRY(check_output(name, x, axes, out, ctx->err));
    if (ctx->stream)
        return nd_device_reduce(ND_JOB_PAIR, (int)op, x, y, axes, out, ctx);
    REDUCTION_AUTO r = {0};
    BD_TRY(begin(x, y, axes, x->dtype, READ_AGAIN, &r, ctx));
    fold_into(r.results, op == ND_MANHATTAN ? ND_SUM_DISTANCE : ND_SUM_PRODUCT, &r.lines);
    if (op == ND_COSINE) {
        divide_by_norms(&r, r.lines.x);
        divide_by_norms(&r, r.lines.y);
    }
    finish(&r, ND_F64, out);
    return BD_OK;
}

bd_status nd_reduce_pair(nd_pair_op op, const nd_array *x, const nd_array *y, nd_axes axes,
                         const nd_array *out, nd_context *ctx)
{
    return ND_PROFILED(reduce_pair(op, x, y, axes, out, ctx), ctx, "reduce_pair", pair_names[op],
                       .in = {x, y}, .out = out, .axes = axes);
}
