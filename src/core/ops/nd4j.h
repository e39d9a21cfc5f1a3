/* src/core/ops/nd4j.h: the rest of ND4J's vocabulary. The engine offers all of it (docs/engine.md), but no
 * operator needs these, so only tests and benchmarks call them. See copy.h for the common rules. */
#pragma once

#include "core/array/stack.h"
#include "core/ops/elementwise.h"
#include "core/ops/reduce.h"

/* From a list in any order. A negative axis counts from the end. Duplicates are errors. */
BD_MUST_USE bd_status nd_axes_from_list(const int64_t *list, size_t count, int rank, nd_axes *out,
                                        bd_error *err);

/* As nd_choose_inner_axis, for operands of one shape. */
int nd_loop_inner_axis(const nd_array *const *operands, size_t count);

/* Views members of one shape as a single array with a new first axis. The caller owns *out. */
BD_MUST_USE bd_status nd_stack_as_array(const nd_stack *stack, nd_array *out, bd_error *err);

/* Takes each index of a's first axis as a member. Shares a dense c-order array and copies any other. */
BD_MUST_USE bd_status nd_stack_from_rows(const nd_array *a, nd_stack *out, nd_context *ctx);

BD_MUST_USE bd_status nd_ones(nd_dtype dtype, const nd_shape *shape, nd_order order, nd_array *out,
                              nd_context *ctx);

/* `values` are of type `dtype` and listed last axis fastest, whatever `order`. */
BD_MUST_USE bd_status nd_from_values(const void *values, nd_dtype dtype, const nd_shape *shape,
                                     nd_order order, nd_array *out, nd_context *ctx);

/* Reads a and fills the result in `order`. A view if a is a vector or has an element-wise stride in
 * that order, and a copy otherwise. */
BD_MUST_USE bd_status nd_reshape(const nd_array *a, nd_order order, const nd_shape *shape, nd_array *out,
                                 nd_context *ctx);

/* Along the last axis of x, or over the whole of a vector: a column too. A batch of [n,1] rows is
 * such a column, so a model's operator calls nd_softmax_along. */
BD_MUST_USE bd_status nd_softmax(nd_softmax_op op, const nd_array *x, const nd_array *out, nd_context *ctx);

/* As nd_binary, where x, y and out have one shape. */
BD_MUST_USE bd_status nd_pairwise(nd_binary_op op, const nd_array *x, const nd_array *y, const nd_array *out,
                                  nd_context *ctx);
/* x is [r,c]. A vector of length c applies to each row; one of length r applies to each column. */
BD_MUST_USE bd_status nd_each_row(nd_binary_op op, const nd_array *x, const nd_array *row,
                                  const nd_array *out, nd_context *ctx);
BD_MUST_USE bd_status nd_each_column(nd_binary_op op, const nd_array *x, const nd_array *column,
                                     const nd_array *out, nd_context *ctx);

/* A test of a float. The comparisons are strict, and false for NaN. */
typedef struct nd_condition {
    enum nd_test {
        ND_IF_LESS,
        ND_IF_GREATER,
        ND_IF_NAN,
        ND_IF_INFINITE,
    } test;
    double bound;
} nd_condition;

/* x[i] = values[i] where the condition holds for x[i]. values has x's shape, or rank 0. */
BD_MUST_USE bd_status nd_replace_where(const nd_array *x, const nd_array *values, nd_condition condition,
                                       nd_context *ctx);

/* x[i] = y[i] where the condition holds for y[i]. They have one shape. */
BD_MUST_USE bd_status nd_assign_if(const nd_array *x, const nd_array *y, nd_condition condition,
                                   nd_context *ctx);

/* The next four copy count >= 1 views of one type to a dense result in `order`, which the caller owns on
 * BD_OK. */

/* Along axis 0 and axis 1. A rank-1 input counts as one row. */
BD_MUST_USE bd_status nd_vstack(const nd_array *arrays, size_t count, nd_order order, nd_array *out,
                                nd_context *ctx);
BD_MUST_USE bd_status nd_hstack(const nd_array *arrays, size_t count, nd_order order, nd_array *out,
                                nd_context *ctx);

/* Equal shapes, along a new first axis. */
BD_MUST_USE bd_status nd_stack_arrays(const nd_array *arrays, size_t count, nd_order order, nd_array *out,
                                      nd_context *ctx);

/* One vector of each input in turn, each read in `order`. */
BD_MUST_USE bd_status nd_flatten(const nd_array *arrays, size_t count, nd_order order, nd_array *out,
                                 nd_context *ctx);

/* An independent copy of every TAD, in index order. `pieces` has room for the count that
 * nd_tad_layout gives. On BD_OK the caller releases each. */
BD_MUST_USE bd_status nd_tear(const nd_array *a, nd_axes axes, nd_array *pieces, nd_context *ctx);

/* The sum of x y over floats of one shape. out holds one element. */
BD_MUST_USE bd_status nd_dot(const nd_array *x, const nd_array *y, const nd_array *out, nd_context *ctx);

/* y += alpha x, for floats of one shape. `count` must be how many elements that is. */
BD_MUST_USE bd_status nd_axpy(int64_t count, double alpha, const nd_array *x, const nd_array *y,
                              nd_context *ctx);
