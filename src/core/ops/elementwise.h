/* src/core/ops/elementwise.h: ops that work element by element. See copy.h for the common rules.
 * Inputs are broadcast to the output's shape by numpy's rule, unless a comment says otherwise.
 * A type that an op does not take is BD_INVALID. Integers wrap. */
#pragma once

#include "core/array/array.h"

/* The output has the input's type, but for the last two. `alpha` and `beta` are named where used. */
typedef enum nd_unary_op {
    /* Numbers. */
    ND_ABS,
    ND_NEG,
    ND_SIGN,
    ND_RELU,   /* keeps NaN */
    ND_SHRINK, /* x + beta below -alpha, x - beta above alpha, else 0 */
    /* Floats. */
    ND_CEIL,
    ND_FLOOR,
    ND_ROUND, /* halves to even */
    ND_RECIPROCAL,
    ND_SQRT,
    ND_EXP,
    ND_EXPM1,
    ND_LOG,
    ND_LOG1P,
    ND_ERF,
    ND_SIN,
    ND_COS,
    ND_TAN,
    ND_ASIN,
    ND_ACOS,
    ND_ATAN,
    ND_SINH,
    ND_COSH,
    ND_TANH,
    ND_ASINH,
    ND_ACOSH,
    ND_ATANH,
    ND_SIGMOID,
    ND_LEAKY_RELU,       /* alpha x below 0 */
    ND_ELU,              /* alpha (exp x - 1) below 0 */
    ND_SELU,             /* beta elu(x) */
    ND_CELU,             /* max(0, x) + min(0, alpha (exp(x / alpha) - 1)) */
    ND_THRESHOLDED_RELU, /* x above alpha, else 0 */
    ND_SOFTPLUS,
    ND_SOFTSIGN,
    ND_MISH,
    ND_GELU,
    ND_GELU_TANH,
    ND_HARD_SIGMOID, /* alpha x + beta, clipped to [0, 1] */
    ND_HARD_SWISH,
    ND_SWISH,  /* x sigmoid(alpha x) */
    ND_AFFINE, /* alpha x + beta */
    /* Bool. */
    ND_NOT,
    /* Integers. */
    ND_BIT_NOT,
    /* Floats to bool. */
    ND_IS_NAN,
    ND_IS_INF, /* -inf counts if alpha is not 0, and +inf if beta is not */
    ND_UNARY_COUNT,
} nd_unary_op;

/* Both inputs have one type, and so has the output, but for comparisons. */
typedef enum nd_binary_op {
    /* Numbers. An integer divided by 0 gives 0, and so does its remainder. */
    ND_ADD,
    ND_SUB,
    ND_MUL,
    ND_DIV,  /* integers truncate */
    ND_POW,  /* the exponent may be of any number type */
    ND_MOD,  /* has the divisor's sign */
    ND_FMOD, /* has the dividend's sign */
    ND_MIN,  /* NaN if either is */
    ND_MAX,
    ND_PRELU, /* x y where x is below 0, else x */
    /* Numbers or bools to bool. The first takes strings too. */
    ND_EQUAL,
    ND_LESS,
    ND_LESS_EQUAL,
    ND_GREATER,
    ND_GREATER_EQUAL,
    /* Bools, or integers bit by bit. */
    ND_AND,
    ND_OR,
    ND_XOR,
    /* Integers. A count outside the type's width shifts every bit out. */
    ND_SHIFT_LEFT,
    ND_SHIFT_RIGHT,
    ND_BINARY_COUNT,
} nd_binary_op;

/* The input types that an op takes, as a set. */
uint32_t nd_unary_dtypes(nd_unary_op op);
uint32_t nd_binary_dtypes(nd_binary_op op);

extern const char *const nd_binary_names[ND_BINARY_COUNT];

/* nd_unary takes both parameters as 1. */
BD_MUST_USE bd_status nd_unary(nd_unary_op op, const nd_array *x, const nd_array *out, nd_context *ctx);
BD_MUST_USE bd_status nd_unary_with(nd_unary_op op, float alpha, float beta, const nd_array *x,
                                    const nd_array *out, nd_context *ctx);

BD_MUST_USE bd_status nd_binary(nd_binary_op op, const nd_array *x, const nd_array *y, const nd_array *out,
                                nd_context *ctx);

/* min(max(x, low), high), keeping NaN. Numbers of one type; a bound may be NULL. */
BD_MUST_USE bd_status nd_clip(const nd_array *x, const nd_array *low, const nd_array *high,
                              const nd_array *out, nd_context *ctx);

/* x where the bool `condition` holds, else y. Any type. */
BD_MUST_USE bd_status nd_where(const nd_array *condition, const nd_array *x, const nd_array *y,
                               const nd_array *out, nd_context *ctx);

/* As nd_binary, where x and out have one shape and y is one number, converted to x's type. */
BD_MUST_USE bd_status nd_scalar(nd_binary_op op, const nd_array *x, double y, const nd_array *out,
                                nd_context *ctx);
