/* src/model/ops/tensor/tensor.h: what the families of this folder share. */
#pragma once

#include "core/ops/copy.h"
#include "model/ops/common.h"

/* The domain of the engine's ops that ONNX lacks. */
#define BATCHD_DOMAIN "ai.batchd"

/* The next four are for operators whose state begins with an int64_t: the attribute `axis`. */

static inline void keep_axis(bd_node *node, int64_t fallback)
{
    *(int64_t *)node->state = bd_attr_int(node, "axis", fallback);
}

BD_MUST_USE static inline bd_status check_axis(const bd_node *node, const nd_array *a, int *axis,
                                               bd_error *err)
{
    return bd_axis(*(const int64_t *)node->state, a->shape.rank, axis, err);
}

/* Once check_axis has accepted it. */
static inline int axis_in(const bd_node *node, const nd_array *a)
{
    int64_t axis = *(const int64_t *)node->state;
    return (int)(axis < 0 ? axis + a->shape.rank : axis);
}

static inline void stack_before_axis(const bd_node *node, const nd_array *in, const nd_array *out BD_UNUSED,
                                     bd_stacking *stacking)
{
    stacking->leading = axis_in(node, &in[0]);
}

/* The `keeps_order` of an operator that only adds to its first input. */
static inline bool always_in_order(const bd_node *node BD_UNUSED, const nd_array *in BD_UNUSED,
                                   const nd_array *out BD_UNUSED)
{
    return true;
}

/* How many axes come before the first of `axes`. */
static inline int axes_before(uint32_t axes, int rank)
{
    return __builtin_ctz(axes | 1U << rank);
}

/* How many of the first `limit` axes have, without a break, one extent in both. */
static inline int equal_prefix(const nd_array *a, const nd_array *b, int limit)
{
    int axis = 0;
    while (axis < limit && a->shape.dims[axis] == b->shape.dims[axis])
        axis++;
    return axis;
}

/* Tells them that it has `rank` axes, which may be nonsense that `infer` will refuse. */
static inline void set_known_rank(bd_node *node, int64_t rank)
{
    node->outputs[0]->rank = rank >= 0 && rank <= ND_MAX_RANK ? (int)rank : -1;
}

/* A `prepare` for an output of ND_I64 whose rank is the `variant`. */
static inline bd_status integers_prepare(bd_node *node, bd_error *err BD_UNUSED)
{
    node->outputs[0]->dtype = ND_I64;
    set_known_rank(node, node->op->variant);
    return BD_OK;
}

/* The list in input `index` or in the attribute `name`, if it is known at load. */
static inline const nd_array *known_list(const bd_node *node, size_t index, const char *name)
{
    return bd_node_input(node, index) ? bd_node_constant(node, index) : bd_attr_array(node, name);
}

/* Borrows element `index` of a dense array, at rank 0. */
static inline nd_array element_of(const nd_array *a, int64_t index)
{
    return nd_borrow((char *)a->data + index * nd_dtype_size(a->dtype), a->dtype, ND_SCALAR);
}

/* Converts the only element of an array of numbers to the `dtype` that `out` points at. */
BD_MUST_USE static inline bd_status read_number(const nd_array *a, const char *what, nd_dtype dtype,
                                                void *out, bd_error *err)
{
    BD_TRY(bd_expect_single(a, what, err));
    nd_array from = element_of(a, 0);
    nd_array to = nd_borrow(out, dtype, ND_SCALAR);
    return nd_cast(&from, &to, ND_HOST(err));
}

/* Reads a list of exactly `count` integers. */
BD_MUST_USE static inline bd_status read_exactly(const nd_array *a, const char *what, int count, bd_ints *out,
                                                 bd_error *err)
{
    BD_TRY(bd_read_ints(a, what, out, err));
    if (out->count != count)
        return bd_fail(err, BD_INVALID, "%s has %d values; expected %d", what, out->count, count);
    return BD_OK;
}

/* Like bd_read_axes, but NULL stands for every axis. */
BD_MUST_USE static inline bd_status read_axes_or_all(const nd_array *a, int rank, bd_ints *out, bd_error *err)
{
    *out = (bd_ints){rank, {0, 1, 2, 3, 4, 5, 6, 7}};
    return a ? bd_read_axes(a, rank, out, err) : BD_OK;
}

/* Reads a list of extents. */
BD_MUST_USE static inline bd_status read_shape(const nd_array *a, nd_shape *out, bd_error *err)
{
    bd_ints extents;
    BD_TRY(bd_read_ints(a, "shape", &extents, err));
    BD_TRY(bd_set_rank(out, extents.count, err));
    for (int axis = 0; axis < out->rank; axis++) {
        if (extents.at[axis] < 0)
            return bd_fail(err, BD_INVALID, "shape holds %" PRId64 "; expected 0 or more", extents.at[axis]);
        out->dims[axis] = extents.at[axis];
    }
    return BD_OK;
}

/* Like nd_empty, for a `compute`, whose sizes the executor has not checked. */
BD_MUST_USE static inline bd_status allocate_within(nd_dtype dtype, const nd_shape *shape, nd_array *out,
                                                    nd_context *ctx)
{
    size_t bytes;
    BD_TRY(nd_shape_bytes(shape, dtype, &bytes, ctx->err));
    if (bytes > ctx->allowance->bytes)
        return bd_fail(ctx->err, BD_TOO_LARGE,
                       "a result of shape %s would take more than the %zu bytes allowed",
                       nd_shape_text(shape).text, ctx->allowance->bytes);
    return nd_empty(dtype, shape, ND_C, out, ctx);
}
