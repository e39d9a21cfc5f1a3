/* src/core/nn/common/checks.h: checks of operands. */
#pragma once

#include "base/util.h"
#include "core/nn/common/output.h"

#define ND_BYTE_TYPES (ND_TYPE(ND_U8) | ND_TYPE(ND_I8))
#define ND_LAYER_TYPES (ND_TYPE(ND_U8) | ND_TYPE(ND_F32)) /* of the values between layers */

/* `a` is dense, in c order, and has `count` elements of a type in `dtypes`. Accepts NULL. */
BD_MUST_USE bd_status nd_check_dense(const char *name, const nd_array *a, unsigned dtypes, int64_t count,
                                     bd_error *err);

static inline BD_MUST_USE bd_status nd_check_floats(const char *name, const nd_array *a, int64_t count,
                                                    bd_error *err)
{
    return nd_check_dense(name, a, ND_TYPE(ND_F32), count, err);
}

/* `a` has any strides, the given rank and a type in `dtypes`. */
BD_MUST_USE bd_status nd_check_view(const char *name, const nd_array *a, unsigned dtypes, int rank,
                                    bd_error *err);

/* Accepts NULL. */
BD_MUST_USE static inline bd_status nd_check_broadcast(const nd_array *a, const char *what,
                                                       const nd_shape *shape, bd_error *err)
{
    if (!a || nd_broadcasts_to(&a->shape, shape))
        return BD_OK;
    return bd_fail(err, BD_INVALID, "%s has shape %s, which does not broadcast to %s", what,
                   nd_shape_text(&a->shape).text, nd_shape_text(shape).text);
}

/* The elements of an optional array. */
static inline float *nd_floats_of(const nd_array *a)
{
    return a ? a->data : NULL;
}

/* An array of ND_U8 as one of floats without data, for the checks of its shape; any other as it is. */
static inline nd_array nd_shape_as_floats(const nd_array *a)
{
    return a->dtype == ND_U8 ? nd_borrow(NULL, ND_F32, &a->shape) : *a;
}

/* Checks a float `out` of rank 1 or more against its epilogue, and describes both as rows. */
BD_MUST_USE bd_status nd_output_from(const nd_array *out, const nd_epilogue *epilogue, nd_output *output,
                                     bd_error *err);

/* Checks that x is [..., depth] and out [..., columns] with as many rows, and counts them. */
BD_MUST_USE bd_status nd_count_rows(const nd_array *x, int64_t depth, const nd_array *out, int64_t columns,
                                    int64_t *rows, bd_error *err);
