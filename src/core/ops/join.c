#include "core/ops/join.h"

#include "base/util.h"
#include "core/array/layout.h"
#include "core/ops/move.h"
#include "core/profiler/record.h"

/* Inputs, and how each of them is seen. */
typedef struct joining {
    const char *name;
    const nd_array *arrays;
    size_t count;
    int axis;
    enum {
        AS_THEY_ARE,
        VECTORS_AS_ROWS,
        WITH_NEW_AXIS,
    } view;
} joining;

/* Returns the input itself, or a view that it makes in *room. */
static const nd_array *part(const joining *join, size_t index, nd_array *room)
{
    const nd_array *a = &join->arrays[index];
    if (join->view == AS_THEY_ARE || (join->view == VECTORS_AS_ROWS && a->shape.rank != 1))
        return a;
    *room =
        (nd_array){.data = a->data, .dtype = a->dtype, .order = a->order, .shape = {a->shape.rank + 1, {1}}};
    for (int axis = 0; axis < a->shape.rank; axis++) {
        room->shape.dims[axis + 1] = a->shape.dims[axis];
        room->strides[axis + 1] = a->strides[axis];
    }
    return room;
}

static bd_status check_inputs(const joining *join, bd_error *err)
{
    if (join->count == 0)
        return bd_fail(err, BD_INVALID, "%s needs at least one array", join->name);
    for (size_t i = 0; i < join->count; i++) {
        BD_TRY(nd_check_dtype(join->name, &join->arrays[i], ND_TYPE(join->arrays[0].dtype), err));
        if (join->view == WITH_NEW_AXIS && join->arrays[i].shape.rank == ND_MAX_RANK)
            return bd_fail(err, BD_INVALID, "arrays of rank %d leave no room for another axis", ND_MAX_RANK);
    }
    return BD_OK;
}

static bd_status joined_shape(joining *join, nd_shape *shape, bd_error *err)
{
    BD_TRY(check_inputs(join, err));
    nd_array room;
    *shape = part(join, 0, &room)->shape;
    BD_TRY(nd_axis_resolve(&join->axis, shape->rank, err));
    int64_t total = 0;
    for (size_t i = 0; i < join->count; i++) {
        const nd_shape *own = &part(join, i, &room)->shape;
        shape->dims[join->axis] = own->dims[join->axis];
        if (!nd_shape_equal(own, shape))
            return bd_fail(err, BD_INVALID, "%s cannot join shape %s to %s along axis %d", join->name,
                           nd_shape_text(&join->arrays[i].shape).text,
                           nd_shape_text(&join->arrays[0].shape).text, join->axis);
        if (!bd_checked_add(total, own->dims[join->axis], &total))
            return bd_fail(err, BD_INVALID, "the size of the result of %s overflows", join->name);
    }
    shape->dims[join->axis] = total;
    return BD_OK;
}

static void copy_parts(const joining *join, const nd_array *out, nd_stream *stream)
{
    if (nd_count(out) == 0)
        return;
    nd_array room, place = *out;
    int64_t stride_bytes = out->strides[join->axis] * (int64_t)nd_dtype_size(out->dtype), position = 0;
    for (size_t i = 0; i < join->count; i++) {
        const nd_array *a = part(join, i, &room);
        place.data = (char *)out->data + position * stride_bytes;
        place.shape.dims[join->axis] = a->shape.dims[join->axis];
        nd_move(a, &place, stream);
        position += a->shape.dims[join->axis];
    }
}

static bd_status join_into_new(joining *join, nd_order order, nd_array *out, nd_context *ctx)
{
    nd_shape shape;
    BD_TRY(joined_shape(join, &shape, ctx->err));
    BD_TRY(nd_empty(join->arrays[0].dtype, &shape, order, out, ctx));
    copy_parts(join, out, ctx->stream);
    return BD_OK;
}

static bd_status concat(joining *join, const nd_array *out, nd_context *ctx)
{
    nd_shape shape;
    BD_TRY(joined_shape(join, &shape, ctx->err));
    BD_TRY(nd_check_dtype(join->name, out, ND_TYPE(join->arrays[0].dtype), ctx->err));
    BD_TRY(nd_check_shape(join->name, out, &shape, ctx->err));
    BD_TRY(nd_check_writable(out, ctx->err));
    for (size_t i = 0; i < join->count; i++)
        if (nd_may_overlap(&join->arrays[i], out)) {
            ND_AUTO apart = {0};
            BD_TRY(join_into_new(join, out->order, &apart, ctx));
            nd_move(&apart, out, ctx->stream);
            return BD_OK;
        }
    copy_parts(join, out, ctx->stream);
    return BD_OK;
}

bd_status nd_concat(const nd_array *arrays, size_t count, int axis, const nd_array *out, nd_context *ctx)
{
    joining join = {"concat", arrays, count, axis, AS_THEY_ARE};
    return ND_PROFILED(concat(&join, out, ctx), ctx, "join", join.name, .list = arrays, .list_count = count,
                       .out = out);
}

static bd_status flatten(joining *join, nd_order order, nd_array *out, nd_context *ctx)
{
    BD_TRY(check_inputs(join, ctx->err));
    int64_t total = 0;
    for (size_t i = 0; i < join->count; i++)
        if (!bd_checked_add(total, nd_count(&join->arrays[i]), &total))
            return bd_fail(ctx->err, BD_INVALID, "the size of the result of %s overflows", join->name);
    BD_TRY(nd_empty(join->arrays[0].dtype, ND_SHAPE(total), order, out, ctx));
    char *next = out->data;
    for (const nd_array *a = join->arrays; a < join->arrays + join->count; a++) {
        nd_array place = nd_borrow_in(order, next, a->dtype, &a->shape);
        nd_move(a, &place, ctx->stream);
        next += nd_array_bytes(a);
    }
    return BD_OK;
}

typedef bd_status maker(joining *join, nd_order order, nd_array *out, nd_context *ctx);

/* A panic comes after the result is made, and must not leak it. */
static bd_status make_profiled(maker *make, joining *join, nd_order order, nd_array *out, nd_context *ctx)
{
    ND_AUTO result = {0};
    BD_TRY(ND_PROFILED(make(join, order, &result, ctx), ctx, "join", join->name, .list = join->arrays,
                       .list_count = join->count, .out = &result));
    *out = result;
    result.buffer = NULL;
    return BD_OK;
}

bd_status nd_vstack(const nd_array *arrays, size_t count, nd_order order, nd_array *out, nd_context *ctx)
{
    return make_profiled(join_into_new, &(joining){"vstack", arrays, count, 0, VECTORS_AS_ROWS}, order, out,
                         ctx);
}

bd_status nd_hstack(const nd_array *arrays, size_t count, nd_order order, nd_array *out, nd_context *ctx)
{
    return make_profiled(join_into_new, &(joining){"hstack", arrays, count, 1, VECTORS_AS_ROWS}, order, out,
                         ctx);
}

bd_status nd_stack_arrays(const nd_array *arrays, size_t count, nd_order order, nd_array *out,
                          nd_context *ctx)
{
    return make_profiled(join_into_new, &(joining){"stack", arrays, count, 0, WITH_NEW_AXIS}, order, out,
                         ctx);
}

bd_status nd_flatten(const nd_array *arrays, size_t count, nd_order order, nd_array *out, nd_context *ctx)
{
    return make_profiled(flatten, &(joining){"flatten", arrays, count}, order, out, ctx);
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
