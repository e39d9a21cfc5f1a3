/* src/core/array/view.h: other ways to look at an array's elements. Nothing here moves them.
 *
 * A view holds its own reference to the parent's buffer, so the caller releases it; the view of an
 * array without a buffer needs no release. On failure *out is untouched. out may not be the parent. */
#pragma once

#include "core/array/array.h"

/* A set of axes. */
typedef uint32_t nd_axes;
#define ND_AXIS(axis) (1U << (axis))
#define ND_ALL_AXES UINT32_MAX /* whatever the rank */

/* Spells out ND_ALL_AXES, and refuses axes that the rank does not have. */
BD_MUST_USE bd_status nd_axes_resolve(nd_axes *axes, int rank, bd_error *err);

/* Turns a negative axis, which counts from the end, into its number, and refuses one out of range. */
BD_MUST_USE bd_status nd_axis_resolve(int *axis, int rank, bd_error *err);

/* Reverses the axes and swaps c with f. */
nd_array nd_transpose(const nd_array *a);

/* Makes `axis` the last one. The others keep their order. */
BD_MUST_USE bd_status nd_axis_to_end(const nd_array *a, int axis, nd_array *out, bd_error *err);

/* Repeats a to fill `shape`, by numpy's rule. The view is for reading. */
BD_MUST_USE bd_status nd_broadcast(const nd_array *a, const nd_shape *shape, nd_array *out, bd_error *err);

/* Along `axis`, the `count` indices start, start + step, ... which must all exist. step may be negative. */
BD_MUST_USE bd_status nd_range(const nd_array *a, int axis, int64_t start, int64_t count, int64_t step,
                               nd_array *out, bd_error *err);

/* Fixes the first axis at `index` and removes it. */
BD_MUST_USE bd_status nd_slice(const nd_array *a, int64_t index, nd_array *out, bd_error *err);

/* A tensor along dimensions (TAD) keeps `axes` and fixes the others. This gives what all of an
 * array's TADs share, as an array without data or buffer, and how many there are. */
BD_MUST_USE bd_status nd_tad_layout(const nd_array *a, nd_axes axes, nd_array *layout, int64_t *count,
                                    bd_error *err);

/* `index` runs over the fixed axes, last axis fastest whatever a's order. */
BD_MUST_USE bd_status nd_tad(const nd_array *a, int64_t index, nd_axes axes, nd_array *out, bd_error *err);

/* The rest check nothing and take no reference, so their results must not be released. They are for code that
 * has checked its shapes and keeps the parent alive. */

/* The `count` indices start, start + step, ... of an axis. */
static inline nd_array nd_borrow_range(const nd_array *a, int axis, int64_t start, int64_t count,
                                       int64_t step)
{
    nd_array part = *a;
    if (start != 0) /* an empty array may have no data */
        part.data = (char *)a->data + start * a->strides[axis] * (int64_t)nd_dtype_size(a->dtype);
    part.shape.dims[axis] = count;
    part.strides[axis] *= count > 1 ? step : 1;
    return part;
}

/* A dense array's elements under another shape of the same count. */
static inline nd_array nd_borrow_as(const nd_array *a, const nd_shape *shape)
{
    return nd_borrow(a->data, a->dtype, shape);
}

/* A view whose axis i is a's axis order[i], for a valid permutation. */
static inline nd_array nd_borrow_permuted(const nd_array *a, const int *order)
{
    nd_array view = *a;
    for (int axis = 0; axis < a->shape.rank; axis++) {
        view.shape.dims[axis] = a->shape.dims[order[axis]];
        view.strides[axis] = a->strides[order[axis]];
    }
    return view;
}

/* A view with two axes exchanged. */
static inline nd_array nd_borrow_swapped(const nd_array *a, int first, int second)
{
    int order[ND_MAX_RANK] = {0, 1, 2, 3, 4, 5, 6, 7};
    order[first] = second;
    order[second] = first;
    return nd_borrow_permuted(a, order);
}

/* A view with a new axis of extent 1, for a rank below ND_MAX_RANK. */
static inline nd_array nd_borrow_unsqueezed(const nd_array *a, int axis)
{
    nd_array view = *a;
    for (int later = view.shape.rank++; later > axis; later--) {
        view.shape.dims[later] = a->shape.dims[later - 1];
        view.strides[later] = a->strides[later - 1];
    }
    view.shape.dims[axis] = 1;
    return view;
}

/* A vector, shaped so that it broadcasts along `axis` of an array of the given rank. */
static inline nd_array nd_borrow_along(const nd_array *vector, int axis, int rank)
{
    nd_shape shape = {rank - axis, {nd_count(vector), 1, 1, 1, 1, 1, 1, 1}};
    return nd_borrow_as(vector, &shape);
}
