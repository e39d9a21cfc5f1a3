/* src/core/ops/index.h: ops that move elements to places that indices or other elements choose.
 *
 * Arrays are dense and in c order, and the output overlaps no input. The caller has checked that
 * axes and shapes fit together; the values of indices are checked here. Indices are ND_I32 or ND_I64,
 * and a negative one counts from the end. Elements may be of any type unless a comment says otherwise. */
#pragma once

#include "core/device/backend.h"
#include "core/ops/elementwise.h"

/* out[a.., i.., b..] = x[a.., indices[i..], b..], where a.. are the axes before `axis`. */
BD_MUST_USE bd_status nd_take(const nd_array *x, int axis, const nd_array *indices, const nd_array *out,
                              nd_context *ctx);

/* out[a.., i, b..] = x[a.., indices[a.., i, b..], b..]. On the other axes, indices may be shorter than x. */
BD_MUST_USE bd_status nd_take_along(const nd_array *x, int axis, const nd_array *indices, const nd_array *out,
                                    nd_context *ctx);

/* out[a.., i.., b..] = x[a.., indices[a.., i.., :], b..], where a.. are the first `shared` axes. */
BD_MUST_USE bd_status nd_take_at(const nd_array *x, int shared, const nd_array *indices, const nd_array *out,
                                 nd_context *ctx);

/* The error that one of those would have given for a fault that a device reported. */
bd_status nd_fault_describe(const nd_fault *fault, bd_error *err);

/* The inverses of the last two. Updates apply in order: each replaces what `target` holds, or joins
 * it through *combine if that is not NULL: ND_ADD, ND_MUL, ND_MAX or ND_MIN, of numbers. After a bad index,
 * some may have been applied. */
BD_MUST_USE bd_status nd_put_along(const nd_array *target, int axis, const nd_array *indices,
                                   const nd_array *updates, const nd_binary_op *combine, nd_context *ctx);
BD_MUST_USE bd_status nd_put_at(const nd_array *target, const nd_array *indices, const nd_array *updates,
                                const nd_binary_op *combine, nd_context *ctx);

/* out has a further axis at `axis`, and holds values[1] where the ND_I64 indices point along it and
 * values[0] elsewhere. An index that is out of range marks nothing. */
BD_MUST_USE bd_status nd_one_hot(const nd_array *indices, int axis, const nd_array *values,
                                 const nd_array *out, nd_context *ctx);

/* Says, for each of `axes` on its own, which index of the input an index of the output reads. The
 * other axes have one extent in both. */
typedef struct nd_mapping {
    nd_axes axes;
    int64_t (*source)(const void *context, int axis, int64_t index);
    const void *context;
    const void *fill; /* the element for sources outside the input; NULL for zero or the empty string */
    /* NULL, or one for each axis: an index less this is its own source, if that lies within the input. */
    const int64_t *shifts;
} nd_mapping;

BD_MUST_USE bd_status nd_remap(const nd_array *x, const nd_mapping *mapping, const nd_array *out,
                               nd_context *ctx);

/* The largest or smallest numbers along `axis`, best first, as many as the outputs have room for,
 * and their ND_I64 positions. Ties go to the lowest position, and NaN is above every number. */
BD_MUST_USE bd_status nd_top(const nd_array *x, int axis, bool largest, const nd_array *values,
                             const nd_array *positions, nd_context *ctx);

/* The bytes that it takes for ranking. */
double nd_top_scratch(const nd_array *x, int axis, const nd_array *values);

/* How many elements of a bool array are true. */
int64_t nd_count_true(const nd_array *mask);

/* Their coordinates, as ND_I64 of shape [rank of mask, count]. */
BD_MUST_USE bd_status nd_find_true(const nd_array *mask, const nd_array *out, nd_context *ctx);
