#include "core/ops/nd4j.h"

#include <inttypes.h>

#include "base/util.h"
#include "core/array/layout.h"
#include "core/ops/create.h"
#include "core/ops/join.h"
#include "core/ops/move.h"
#include "core/profiler/record.h"

bd_status nd_axes_from_list(const int64_t *list, size_t count, int rank, nd_axes *out, bd_error *err)
{
    nd_axes axes = 0;
    for (size_t i = 0; i < count; i++) {
        int axis = (int)BD_MAX(BD_MIN(list[i], INT32_MAX), INT32_MIN);
        BD_TRY(nd_axis_resolve(&axis, rank, err));
        if (axes & ND_AXIS(axis))
            return bd_fail(err, BD_INVALID, "axis %d is listed twice", axis);
        axes |= ND_AXIS(axis);
    }
    *out = axes;
    return BD_OK;
}

int nd_loop_inner_axis(const nd_array *const *operands, size_t count)
{
    const nd_shape *shape = &operands[0]->shape;
    int64_t largest[ND_MAX_RANK] = {0};
    for (size_t i = 0; i < count; i++)
        for (int axis = 0; axis < shape->rank; axis++)
            largest[axis] = BD_MAX(largest[axis], labs(operands[i]->strides[axis]));
    return nd_choose_inner_axis(shape->rank, shape->dims, largest);
}

bd_status nd_stack_as_array(const nd_stack *stack, nd_array *out, bd_error *err)
{
    if (stack->count == 0)
        return bd_fail(err, BD_INVALID, "an empty stack has no shape");
    const nd_member *members = stack->members;
    const nd_shape *row = &members[0].shape;
    if (row->rank == ND_MAX_RANK)
        return bd_fail(err, BD_INVALID, "members of rank %d leave no room for another axis", ND_MAX_RANK);
    size_t row_bytes = (size_t)nd_shape_count(row) * nd_dtype_size(stack->dtype);
    for (size_t i = 1; i < stack->count; i++) {
        if (!nd_shape_equal(&members[i].shape, row))
            return bd_fail(err, BD_INVALID, "member %zu has shape %s, but member 0 has %s", i,
                           nd_shape_text(&members[i].shape).text, nd_shape_text(row).text);
        if (row_bytes && members[i].data != (char *)members[0].data + i * row_bytes)
            return bd_fail(err, BD_INVALID, "member %zu does not follow the one before it in memory", i);
    }
    nd_shape shape = {row->rank + 1, {(int64_t)stack->count}};
    for (int axis = 0; axis < row->rank; axis++)
        shape.dims[axis + 1] = row->dims[axis];
    *out = nd_borrow(members[0].data, stack->dtype, &shape);
    out->buffer = nd_buffer_retain(stack->buffer);
    return BD_OK;
}

bd_status nd_stack_from_rows(const nd_array *a, nd_stack *out, nd_context *ctx)
{
    if (a->shape.rank == 0)
        return bd_fail(ctx->err, BD_INVALID, "a rank-0 array has no rows");
    ND_AUTO dense = {0};
    if (a->buffer && nd_is_dense(a, ND_C))
        dense = nd_retain(a);
    else
        BD_TRY(nd_dup(a, ND_C, &dense, ctx));
    BD_TRY(nd_stack_new(a->dtype, (size_t)a->shape.dims[0], out, ctx->err));

    nd_shape row = {.rank = a->shape.rank - 1};
    for (int axis = 0; axis < row.rank; axis++)
        row.dims[axis] = a->shape.dims[axis + 1];
    size_t row_bytes = (size_t)nd_shape_count(&row) * nd_dtype_size(a->dtype);
    for (size_t i = 0; i < out->count; i++)
        out->members[i] = (nd_member){(char *)dense.data + i * row_bytes, row};
    out->buffer = BD_TAKE(dense.buffer);
    return BD_OK;
}

bd_status nd_ones(nd_dtype dtype, const nd_shape *shape, nd_order order, nd_array *out, nd_context *ctx)
{
    BD_TRY(nd_check_dtype("assign", &(nd_array){.dtype = dtype}, ~ND_TYPE(ND_STRING), ctx->err));
    BD_TRY(nd_empty(dtype, shape, order, out, ctx));
    nd_move(nd_number_as(dtype, 1, &(nd_number){0}), out, ctx->stream);
    return BD_OK;
}

bd_status nd_from_values(const void *values, nd_dtype dtype, const nd_shape *shape, nd_order order,
                         nd_array *out, nd_context *ctx)
{
    size_t bytes;
    BD_TRY(nd_shape_bytes(shape, dtype, &bytes, ctx->err));
    nd_array listed = nd_borrow((void *)values, dtype, shape);
    return nd_dup(&listed, order, out, ctx);
}

bd_status nd_reshape(const nd_array *a, nd_order order, const nd_shape *shape, nd_array *out, nd_context *ctx)
{
    size_t bytes;
    BD_TRY(nd_shape_bytes(shape, a->dtype, &bytes, ctx->err));
    if (nd_shape_count(shape) != nd_count(a))
        return bd_fail(ctx->err, BD_INVALID, "shape %s cannot be reshaped to %s",
                       nd_shape_text(&a->shape).text, nd_shape_text(shape).text);
    nd_array source = *a;
    source.order = order;
    int64_t step = nd_ews(&source);
    if (step || nd_is_vector(a)) {
        nd_buffer_retain(a->buffer);
    } else {
        BD_TRY(nd_dup(a, order, &source, ctx));
        step = 1;
    }
    *out = nd_borrow_in(order, source.data, a->dtype, shape);
    out->buffer = source.buffer;
    for (int axis = 0; axis < out->shape.rank; axis++)
        out->strides[axis] *= step;
    return BD_OK;
}

bd_status nd_softmax(nd_softmax_op op, const nd_array *x, const nd_array *out, nd_context *ctx)
{
    int axis = x->shape.rank - 1;
    while (axis > 0 && x->shape.dims[axis] == 1 && nd_is_vector(x))
        axis--;
    return nd_softmax_along(op, x, axis, out, ctx);
}

bd_status nd_pairwise(nd_binary_op op, const nd_array *x, const nd_array *y, const nd_array *out,
                      nd_context *ctx)
{
    BD_TRY(nd_check_shape(nd_binary_names[op], y, &x->shape, ctx->err));
    BD_TRY(nd_check_shape(nd_binary_names[op], out, &x->shape, ctx->err));
    return nd_binary(op, x, y, out, ctx);
}

/* Applies a vector that runs along `axis` of the matrix x. */
static bd_status each_line(nd_binary_op op, const nd_array *x, const nd_array *vector, int axis,
                           const nd_array *out, nd_context *ctx)
{
    const char *name = nd_binary_names[op];
    if (x->shape.rank != 2)
        return bd_fail(ctx->err, BD_INVALID, "%s needs a matrix, not shape %s", name,
                       nd_shape_text(&x->shape).text);
    if (!nd_is_vector(vector) || nd_count(vector) != x->shape.dims[axis])
        return bd_fail(ctx->err, BD_INVALID, "%s needs a %s vector of length %" PRId64 ", not shape %s", name,
                       axis ? "row" : "column", x->shape.dims[axis], nd_shape_text(&vector->shape).text);
    BD_TRY(nd_check_shape(name, out, &x->shape, ctx->err));
    nd_array line = {.data = vector->data, .dtype = vector->dtype, .shape = {2, {1, 1}}};
    line.shape.dims[axis] = x->shape.dims[axis];
    line.strides[axis] = nd_ews(vector);
    return ND_PROFILED(nd_binary(op, x, &line, out, ctx), ctx, "broadcast", name, .in = {x, vector},
                       .out = out);
}

bd_status nd_each_row(nd_binary_op op, const nd_array *x, const nd_array *row, const nd_array *out,
                      nd_context *ctx)
{
    return each_line(op, x, row, 1, out, ctx);
}

bd_status nd_each_column(nd_binary_op op, const nd_array *x, const nd_array *column, const nd_array *out,
                         nd_context *ctx)
{
    return each_line(op, x, column, 0, out, ctx);
}

/* x takes `values` where the condition holds for `tested`. */
static bd_status assign_where(const nd_array *x, const nd_array *values, const nd_array *tested,
                              nd_condition condition, nd_context *ctx)
{
    BD_TRY(nd_check_dtype("a condition", tested, ND_FLOATS, ctx->err));
    ND_AUTO holds = {0};
    BD_TRY(nd_empty(ND_BOOL, &x->shape, x->order, &holds, ctx));
    if (condition.test == ND_IF_LESS || condition.test == ND_IF_GREATER)
        BD_TRY(nd_scalar(condition.test == ND_IF_LESS ? ND_LESS : ND_GREATER, tested, condition.bound, &holds,
                         ctx));
    else
        BD_TRY(nd_unary(condition.test == ND_IF_NAN ? ND_IS_NAN : ND_IS_INF, tested, &holds, ctx));
    return nd_where(&holds, values, x, x, ctx);
}

bd_status nd_replace_where(const nd_array *x, const nd_array *values, nd_condition condition, nd_context *ctx)
{
    if (values->shape.rank > 0)
        BD_TRY(nd_check_shape("replace_where", values, &x->shape, ctx->err));
    return ND_PROFILED(assign_where(x, values, x, condition, ctx), ctx, "conditional", "replace_where",
                       .in = {x, values}, .out = x);
}

bd_status nd_assign_if(const nd_array *x, const nd_array *y, nd_condition condition, nd_context *ctx)
{
    BD_TRY(nd_check_shape("assign_if", y, &x->shape, ctx->err));
    return ND_PROFILED(assign_where(x, y, y, condition, ctx), ctx, "conditional", "assign_if", .in = {x, y},
                       .out = x);
}

typedef enum join_kind {
    VSTACK,
    HSTACK,
    STACK,
    FLATTEN
} join_kind;

static const char *const join_names[] = {"vstack", "hstack", "stack", "flatten"};

/* Gives an input the shape in which it is concatenated. The caller releases *out. */
static bd_status as_part(join_kind kind, const nd_array *a, nd_order order, nd_array *out, nd_context *ctx)
{
    if (kind == FLATTEN) {
        ND_AUTO ordered = order == ND_C ? nd_retain(a) : nd_transpose(a);
        BD_TRY(nd_as_dense(&ordered, a->dtype, out, ctx));
        out->shape = *ND_SHAPE(nd_count(a));
        out->strides[0] = 1;
        return BD_OK;
    }
    if (kind == STACK && a->shape.rank == ND_MAX_RANK)
        return bd_fail(ctx->err, BD_INVALID, "arrays of rank %d leave no room for another axis", ND_MAX_RANK);
    *out = kind == STACK || a->shape.rank == 1 ? nd_borrow_unsqueezed(a, 0) : *a;
    nd_buffer_retain(out->buffer);
    return BD_OK;
}

static bd_status join_parts(join_kind kind, const nd_array *arrays, size_t count, nd_order order,
                            nd_array *out, nd_context *ctx)
{
    BD_AUTO_FREE nd_array *parts = calloc(count + 1, sizeof *parts);
    if (!parts)
        return bd_no_memory(ctx->err);
    bd_status status = BD_OK;
    for (size_t i = 0; i < count && status == BD_OK; i++)
        status = as_part(kind, &arrays[i], order, &parts[i], ctx);
    if (status == BD_OK)
        status = nd_concat_new(join_names[kind], parts, count, kind == HSTACK, order, out, ctx);
    for (size_t i = 0; i < count; i++)
        nd_release(&parts[i]);
    return status;
}

/* A panic comes after the result is made, and must not leak it. */
static bd_status join(join_kind kind, const nd_array *arrays, size_t count, nd_order order, nd_array *out,
                      nd_context *ctx)
{
    ND_AUTO result = {0};
    BD_TRY(ND_PROFILED(join_parts(kind, arrays, count, order, &result, ctx), ctx, "join", join_names[kind],
                       .list = arrays, .list_count = count, .out = &result));
    *out = nd_retain(&result);
    return BD_OK;
}

bd_status nd_vstack(const nd_array *arrays, size_t count, nd_order order, nd_array *out, nd_context *ctx)
{
    return join(VSTACK, arrays, count, order, out, ctx);
}

bd_status nd_hstack(const nd_array *arrays, size_t count, nd_order order, nd_array *out, nd_context *ctx)
{
    return join(HSTACK, arrays, count, order, out, ctx);
}

bd_status nd_stack_arrays(const nd_array *arrays, size_t count, nd_order order, nd_array *out,
                          nd_context *ctx)
{
    return join(STACK, arrays, count, order, out, ctx);
}

bd_status nd_flatten(const nd_array *arrays, size_t count, nd_order order, nd_array *out, nd_context *ctx)
{
    return join(FLATTEN, arrays, count, order, out, ctx);
}

static bd_status tear(const nd_array *a, nd_axes axes, nd_array *pieces, nd_context *ctx)
{
    nd_array layout;
    int64_t count;
    BD_TRY(nd_tad_layout(a, axes, &layout, &count, ctx->err));
    for (int64_t i = 0; i < count; i++) {
        ND_AUTO view = {0};
        if (nd_tad(a, i, axes, &view, ctx->err) != BD_OK ||
            nd_dup(&view, a->order, &pieces[i], ctx) != BD_OK) {
            while (i > 0)
                nd_release(&pieces[--i]);
            return ctx->err->status;
        }
    }
    return BD_OK;
}

bd_status nd_tear(const nd_array *a, nd_axes axes, nd_array *pieces, nd_context *ctx)
{
    return ND_PROFILED(tear(a, axes, pieces, ctx), ctx, "join", "tear", .in = {a}, .axes = axes);
}

bd_status nd_dot(const nd_array *x, const nd_array *y, const nd_array *out, nd_context *ctx)
{
    if (nd_count(out) != 1)
        return bd_fail(ctx->err, BD_INVALID, "dot gives one element, not shape %s",
                       nd_shape_text(&out->shape).text);
    nd_array sum = nd_borrow_as(out, ND_SCALAR);
    return ND_PROFILED(nd_reduce_pair(ND_PAIR_DOT, x, y, ND_ALL_AXES, &sum, ctx), ctx, "blas", "dot",
                       .in = {x, y}, .out = out);
}

static bd_status axpy(int64_t count, double alpha, const nd_array *x, const nd_array *y, nd_context *ctx)
{
    if (count != nd_count(x))
        return bd_fail(ctx->err, BD_INVALID, "axpy was given a count of %" PRId64 " for shape %s", count,
                       nd_shape_text(&x->shape).text);
    BD_TRY(nd_check_dtype("axpy", x, ND_FLOATS, ctx->err));
    BD_TRY(nd_check_dtype("axpy", y, ND_TYPE(x->dtype), ctx->err));
    BD_TRY(nd_check_shape("axpy", y, &x->shape, ctx->err));
    ND_AUTO scaled = {0};
    BD_TRY(nd_empty(x->dtype, &x->shape, ND_C, &scaled, ctx));
    BD_TRY(nd_scalar(ND_MUL, x, alpha, &scaled, ctx));
    return nd_binary(ND_ADD, y, &scaled, y, ctx);
}

bd_status nd_axpy(int64_t count, double alpha, const nd_array *x, const nd_array *y, nd_context *ctx)
{
    return ND_PROFILED(axpy(count, alpha, x, y, ctx), ctx, "blas", "axpy", .in = {x, y}, .out = y);
}
