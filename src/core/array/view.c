#include "core/array/view.h"

#include <inttypes.h>

#include "base/util.h"
#include "core/array/layout.h"

static bd_status no_such_axis(int64_t axis, int rank, bd_error *err)
{
    return bd_fail(err, BD_INVALID, "axis %" PRId64 " does not exist in a rank-%d array", axis, rank);
}

bd_status nd_axis_resolve(int *axis, int rank, bd_error *err)
{
    if (*axis < -rank || *axis >= rank)
        return no_such_axis(*axis, rank, err);
    *axis += *axis < 0 ? rank : 0;
    return BD_OK;
}

bd_status nd_axes_resolve(nd_axes *axes, int rank, bd_error *err)
{
    if (*axes == ND_ALL_AXES)
        *axes = ND_AXIS(rank) - 1;
    if (*axes >> rank)
        return no_such_axis(31 - __builtin_clz(*axes), rank, err);
    return BD_OK;
}

/* A view of a that has no axes yet, and no reference. */
static nd_array without_axes(const nd_array *a)
{
    return (nd_array){.data = a->data, .buffer = a->buffer, .dtype = a->dtype, .order = a->order};
}

static void append_axis(nd_array *view, const nd_array *a, int axis)
{
    view->shape.dims[view->shape.rank] = a->shape.dims[axis];
    view->strides[view->shape.rank++] = a->strides[axis];
}

static nd_array only_axes(const nd_array *a, nd_axes axes)
{
    nd_array view = without_axes(a);
    for (int axis = 0; axis < a->shape.rank; axis++)
        if (axes & ND_AXIS(axis))
            append_axis(&view, a, axis);
    return view;
}

/* An empty array has no element to move to, and may have no data. */
static void advance(nd_array *view, int64_t elements)
{
    if (nd_count(view) > 0)
        view->data = (char *)view->data + elements * (int64_t)nd_dtype_size(view->dtype);
}

nd_array nd_transpose(const nd_array *a)
{
    nd_array view = without_axes(a);
    view.order = a->order == ND_C ? ND_F : ND_C;
    for (int axis = a->shape.rank - 1; axis >= 0; axis--)
        append_axis(&view, a, axis);
    return nd_retain(&view);
}

bd_status nd_axis_to_end(const nd_array *a, int axis, nd_array *out, bd_error *err)
{
    BD_TRY(nd_axis_resolve(&axis, a->shape.rank, err));
    nd_array view = only_axes(a, ~ND_AXIS(axis));
    append_axis(&view, a, axis);
    *out = nd_retain(&view);
    return BD_OK;
}

bd_status nd_broadcast(const nd_array *a, const nd_shape *shape, nd_array *out, bd_error *err)
{
    size_t bytes;
    BD_TRY(nd_shape_bytes(shape, a->dtype, &bytes, err));
    if (!nd_broadcasts_to(&a->shape, shape))
        return bd_fail(err, BD_INVALID, "shape %s does not broadcast to %s", nd_shape_text(&a->shape).text,
                       nd_shape_text(shape).text);
    *out = nd_spread(a, shape);
    out->order = a->order;
    out->buffer = nd_buffer_retain(a->buffer);
    return BD_OK;
}

static bool range_fits(int64_t start, int64_t count, int64_t step, int64_t extent)
{
    int64_t last;
    return count > 0 && step != 0 && start >= 0 && start < extent && bd_checked_mul(count - 1, step, &last) &&
           bd_checked_add(last, start, &last) && last >= 0 && last < extent;
}

bd_status nd_range(const nd_array *a, int axis, int64_t start, int64_t count, int64_t step, nd_array *out,
                   bd_error *err)
{
    BD_TRY(nd_axis_resolve(&axis, a->shape.rank, err));
    if (count != 0 && !range_fits(start, count, step, a->shape.dims[axis]))
        return bd_fail(err, BD_INVALID,
                       "%" PRId64 " indices from %" PRId64 " in steps of %" PRId64
                       " do not fit axis %d of %s",
                       count, start, step, axis, nd_shape_text(&a->shape).text);
    nd_array view = nd_borrow_range(a, axis, 0, count, step);
    view.is_tad = false;
    if (count > 0)
        advance(&view, start * a->strides[axis]);
    *out = nd_retain(&view);
    return BD_OK;
}

bd_status nd_slice(const nd_array *a, int64_t index, nd_array *out, bd_error *err)
{
    if (a->shape.rank == 0 || index < 0 || index >= a->shape.dims[0])
        return bd_fail(err, BD_INVALID, "shape %s has no slice %" PRId64, nd_shape_text(&a->shape).text,
                       index);
    nd_array view = only_axes(a, ~ND_AXIS(0));
    advance(&view, index * a->strides[0]);
    *out = nd_retain(&view);
    return BD_OK;
}

bd_status nd_tad_layout(const nd_array *a, nd_axes axes, nd_array *layout, int64_t *count, bd_error *err)
{
    BD_TRY(nd_axes_resolve(&axes, a->shape.rank, err));
    nd_array fixed = only_axes(a, ~axes);
    *count = nd_count(&fixed);
    *layout = only_axes(a, axes);
    layout->data = NULL;
    layout->buffer = NULL;
    layout->is_tad = true;
    return BD_OK;
}

bd_status nd_tad(const nd_array *a, int64_t index, nd_axes axes, nd_array *out, bd_error *err)
{
    BD_TRY(nd_axes_resolve(&axes, a->shape.rank, err));
    nd_array fixed = only_axes(a, ~axes), view = only_axes(a, axes);
    if (index < 0 || index >= nd_count(&fixed))
        return bd_fail(err, BD_INVALID, "TAD %" PRId64 " does not exist: there are %" PRId64, index,
                       nd_count(&fixed));
    view.is_tad = true;
    advance(&view, nd_offset_of(&fixed, index, fixed.shape.rank));
    *out = nd_retain(&view);
    return BD_OK;
}
