/* src/core/ops/lines.h: a reduction's input as its kernels see it. Private to core. */
#pragma once

#include "core/array/dtype.h"

/* [outer, length, inner], reduced along the middle axis to outer * inner results of 8 bytes.
 * The order of a sum depends on `length` and on whether `inner` is 1, and on nothing else. */
typedef struct nd_lines {
    nd_dtype dtype;
    const void *x, *y;
    int64_t outer, length, inner;
    int64_t steps[3]; /* along those axes. Only float32 with no y and an inner above 1 need not be dense. */
    const double *centers; /* one for each result, if the term has a center */
} nd_lines;

/* What can be summed, as in functions.h: X(name, whether it reads y, expression). */
/* clang-format off */
#define ND_TERMS(X)                                                                                          \
    X(VALUE, false, x)                                                                                       \
    X(MAGNITUDE, false, F(abs)(x))                                                                           \
    X(SQUARE, false, x * x)                                                                                  \
    X(OFFSET, false, x - center)                                                                             \
    X(SQUARED_OFFSET, false, (x - center) * (x - center))                                                    \
    X(EXP_OFFSET, false, F(exp)(x - center))                                                                 \
    X(PRODUCT, true, x * y)                                                                                  \
    X(DISTANCE, true, F(abs)(x - y))

typedef enum nd_fold {
#define ND_FOLD_ENUM(name, reads_y, expression) ND_SUM_##name,
    ND_TERMS(ND_FOLD_ENUM)
#undef ND_FOLD_ENUM
    ND_FOLD_MAX,
    ND_FOLD_MIN,
    ND_FOLD_ARGMAX, /* in the order of nd_arg_op; results are int64_t */
    ND_FOLD_ARGMIN,
    ND_FOLD_ARGMAX_LAST,
    ND_FOLD_ARGMIN_LAST,
    ND_FOLD_PROD,
    ND_FOLD_COUNT,
} nd_fold;
/* clang-format on */

/* Folds ND_F64, ND_I64 or ND_U64 into results of that type. Integers take only terms without a center
 * or y. Extremes and their positions need a length above 0. */
void nd_fold_wide(nd_fold fold, const nd_lines *lines, void *results);
