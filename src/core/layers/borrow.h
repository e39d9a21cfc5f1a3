/* src/core/layers/borrow.h: unchecked views that hold no reference, for code that has checked its shapes.
 *
 * This folder holds neural-network layers in their general form, composed from the ops of core/ops.
 * core/nn has the tuned kernels for the usual cases. Arrays are dense and in c order unless a comment
 * says otherwise, and the caller provides outputs of the right shapes, which overlap no input. The
 * bits of one index of the first axis never depend on the others. */
#pragma once

#include "core/ops/copy.h"

/* Borrows the `count` indices start, start + step, ... of an axis, which the caller knows to exist. */
static inline nd_array nd_part(const nd_array *a, int axis, int64_t start, int64_t count, int64_t step)
{
    nd_array part = *a;
    part.data = (char *)a->data + start * a->strides[axis] * (int64_t)nd_dtype_size(a->dtype);
    part.shape.dims[axis] = count;
    part.strides[axis] *= count > 1 ? step : 1;
    return part;
}

/* Borrows a dense array's elements under another shape of the same count. */
static inline nd_array nd_as(const nd_array *a, const nd_shape *shape)
{
    return nd_borrow(a->data, a->dtype, shape);
}

/* Borrows a view whose axis i is a's axis order[i], for a valid permutation. */
static inline nd_array nd_reordered(const nd_array *a, const int *order)
{
    nd_array view = *a;
    for (int axis = 0; axis < a->shape.rank; axis++) {
        view.shape.dims[axis] = a->shape.dims[order[axis]];
        view.strides[axis] = a->strides[order[axis]];
    }
    return view;
}

/* Borrows a view with two axes exchanged. */
static inline nd_array nd_swapped(const nd_array *a, int first, int second)
{
    int order[ND_MAX_RANK] = {0, 1, 2, 3, 4, 5, 6, 7};
    order[first] = second;
    order[second] = first;
    return nd_reordered(a, order);
}

/* Borrows a vector so that it broadcasts along `axis` of an array of the given rank. */
static inline nd_array nd_along(const nd_array *vector, int axis, int rank)
{
    nd_shape shape = {rank - axis, {nd_count(vector), 1, 1, 1, 1, 1, 1, 1}};
    return nd_as(vector, &shape);
}

/* Not a view: a copy in another type. The caller releases *out, on failure too. */
BD_MUST_USE static inline bd_status nd_converted(const nd_array *a, nd_dtype dtype, nd_array *out,
                                                 bd_error *err)
{
    BD_TRY(nd_empty(dtype, &a->shape, ND_C, out, err));
    return nd_cast(a, out, err);
}
