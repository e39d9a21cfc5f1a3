#include "core/ops/join.h"

#include "base/util.h"
#include "core/array/layout.h"
#include "core/ops/move.h"
#include "core/profiler/record.h"

/* Resolves *axis too. */
static bd_status joined_shape(const char *name, const nd_array *arrays, size_t count, int *axis,
                              nd_shape *shape, bd_error *err)
{
    if (count == 0)
        return bd_fail(err, BD_INVALID, "%s needs at least one array", name);
    *shape = arrays->shape;
    BD_TRY(nd_axis_resolve(axis, shape->rank, err));
    int64_t total = 0;
    for (const nd_array *a = arrays; a < arrays + count; a++) {
        BD_TRY(nd_check_dtype(name, a, ND_TYPE(arrays->dtype), err));
        shape->dims[*axis] = a->shape.dims[*axis];
        if (!nd_shape_equal(&a->shape, shape))
            return bd_fail(err, BD_INVALID, "%s cannot join shape %s to %s along axis %d", name,
                           nd_shape_text(&a->shape).text, nd_shape_text(&arrays->shape).text, *axis);
        if (!bd_checked_add(total, a->shape.dims[*axis], &total))
            return bd_fail(err, BD_INVALID, "the size of the result of %s overflows", name);
    }
    shape->dims[*axis] = total;
    return BD_OK;
}

static void copy_parts(const nd_array *arrays, size_t count, int axis, const nd_array *out, nd_stream *stream)
{
    if (nd_count(out) == 0)
        return;
    int64_t position = 0;
    for (const nd_array *a = arrays; a < arrays + count; position += a++->shape.dims[axis]) {
        nd_array place = nd_borrow_range(out, axis, position, a->shape.dims[axis], 1);
        nd_move(a, &place, stream);
    }
}

bd_status nd_concat_new(const char *name, const nd_array *arrays, size_t count, int axis, nd_order order,
                        nd_array *out, nd_context *ctx)
{
    nd_shape shape;
    BD_TRY(joined_shape(name, arrays, count, &axis, &shape, ctx->err));
    BD_TRY(nd_empty(arrays->dtype, &shape, order, out, ctx));
    copy_parts(arrays, count, axis, out, ctx->stream);
    return BD_OK;
}

static bd_status concat(const nd_array *arrays, size_t count, int axis, const nd_array *out, nd_context *ctx)
{
    nd_shape shape;
    BD_TRY(joined_shape("concat", arrays, count, &axis, &shape, ctx->err));
    BD_TRY(nd_check_dtype("concat", out, ND_TYPE(arrays->dtype), ctx->err));
    BD_TRY(nd_check_shape("concat", out, &shape, ctx->err));
    BD_TRY(nd_check_writable(out, ctx->err));
    for (size_t i = 0; i < count; i++)
        if (nd_may_overlap(&arrays[i], out)) {
            ND_AUTO apart = {0};
            BD_TRY(nd_concat_new("concat", arrays, count, axis, out->order, &apart, ctx));
            nd_move(&apart, out, ctx->stream);
            return BD_OK;
        }
    copy_parts(arrays, count, axis, out, ctx->stream);
    return BD_OK;
}

bd_status nd_concat(const nd_array *arrays, size_t count, int axis, const nd_array *out, nd_context *ctx)
{
    return ND_PROFILED(concat(arrays, count, axis, out, ctx), ctx, "join", "concat", .list = arrays,
                       .list_count = count, .out = out);
}
