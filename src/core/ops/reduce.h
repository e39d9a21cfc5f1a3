/* src/core/ops/reduce.h: ops that work along axes. See copy.h for the common rules.
 *
 * A reduction gives one value for each TAD on `axes`. Its output either drops those axes or keeps
 * them with extent 1. With no axes each element is reduced alone. */
#pragma once

#include "core/array/view.h"

/* The output has the input's type. Floats are summed in double, and any NaN makes the result NaN. */
typedef enum nd_reduce_op {
    /* Numbers. Integer sums and products wrap, and other integer results truncate. */
    ND_REDUCE_SUM,
    ND_REDUCE_MEAN,
    ND_REDUCE_PROD,
    ND_REDUCE_L1,
    ND_REDUCE_L2,
    ND_REDUCE_SUM_SQUARE,
    ND_REDUCE_LOG_SUM,
    ND_REDUCE_LOG_SUM_EXP,
    ND_REDUCE_STD,            /* divides by n - 1 */
    ND_REDUCE_STD_POPULATION, /* divides by n */
    /* Numbers and bools. Of no elements: the type's lowest and highest value. */
    ND_REDUCE_MAX,
    ND_REDUCE_MIN,
    ND_REDUCE_COUNT,
} nd_reduce_op;

BD_MUST_USE bd_status nd_reduce(nd_reduce_op op, const nd_array *x, nd_axes axes, const nd_array *out,
                                nd_context *ctx);

/* The mean of (x - means)^2, for floats. `means` has x's type and keeps the axes. Only on the host. */
BD_MUST_USE bd_status nd_variance_about(const nd_array *x, const nd_array *means, nd_axes axes,
                                        const nd_array *out, nd_context *ctx);

/* Ties go to the lowest position, or with _LAST to the highest. NaN beats every number. */
typedef enum nd_arg_op {
    ND_ARGMAX,
    ND_ARGMIN,
    ND_ARGMAX_LAST,
    ND_ARGMIN_LAST,
} nd_arg_op;

/* The position within `axes`, last axis fastest, as ND_I64. An empty TAD is an error. */
BD_MUST_USE bd_status nd_arg_reduce(nd_arg_op op, const nd_array *x, nd_axes axes, const nd_array *out,
                                    nd_context *ctx);

typedef enum nd_pair_op {
    ND_COSINE, /* similarity; NaN if a norm is 0 */
    ND_MANHATTAN,
    ND_PAIR_DOT,
} nd_pair_op;

/* x and y are floats of one type and shape. */
BD_MUST_USE bd_status nd_reduce_pair(nd_pair_op op, const nd_array *x, const nd_array *y, nd_axes axes,
                                     const nd_array *out, nd_context *ctx);

/* The shape of a reduction's output. */
BD_MUST_USE bd_status nd_reduced_shape(const nd_shape *shape, nd_axes axes, bool keep_axes, nd_shape *out,
                                       bd_error *err);

typedef enum nd_softmax_op {
    ND_SOFTMAX,
    ND_LOG_SOFTMAX,
    ND_SOFTMAX_DERIVATIVE, /* s (1 - s), from the raw x */
} nd_softmax_op;

/* Floats, along `axis`; -1 is the last. out has x's shape. */
BD_MUST_USE bd_status nd_softmax_along(nd_softmax_op op, const nd_array *x, int axis, const nd_array *out,
                                       nd_context *ctx);

/* Running sums of numbers along `axis`. An exclusive sum leaves out the element itself. */
BD_MUST_USE bd_status nd_cumsum(const nd_array *x, int axis, bool exclusive, bool reverse,
                                const nd_array *out, nd_context *ctx);

/* Running products, likewise. Only on the host. */
BD_MUST_USE bd_status nd_cumprod(const nd_array *x, int axis, bool exclusive, bool reverse,
                                 const nd_array *out, nd_context *ctx);
