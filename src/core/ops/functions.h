/* src/core/ops/functions.h: every element-wise function, defined once for all backends.
 *
 * An entry is X(op, name, expression). An expression is over x, and y or the parameters alpha and beta.
 * Beside C's operators it uses only F(name), which a backend defines for its own kind of number:
 * scalar.h for doubles, kernels/elementwise.c for vectors. */
#pragma once

/* clang-format off */
#define ND_SHRINK_FORMULA F(select)(x < -alpha, x + beta, F(select)(x > alpha, x - beta, F(set)(0)))
#define ND_ELU_FORMULA(scaled) F(select)(x < 0, alpha * F(expm1)(scaled), x)
#define ND_UNIT_CLAMP(value) F(clamp)(value, F(set)(0), F(set)(1))

#define ND_FLOAT_UNARY_FUNCTIONS(X)                                                                          \
    X(ABS, abs, F(abs)(x))                                                                                   \
    X(NEG, neg, -x)                                                                                          \
    X(SIGN, sign, F(select)(x > 0, F(set)(1), F(select)(x < 0, F(set)(-1), F(abs)(x))))                      \
    X(RELU, relu, F(relu)(x))                                                                                \
    X(SHRINK, shrink, ND_SHRINK_FORMULA)                                                                     \
    X(CEIL, ceil, F(ceil)(x))                                                                                \
    X(FLOOR, floor, F(floor)(x))                                                                             \
    X(ROUND, round, F(round)(x))                                                                             \
    X(RECIPROCAL, reciprocal, 1 / x)                                                                         \
    X(SQRT, sqrt, F(sqrt)(x))                                                                                \
    X(EXP, exp, F(exp)(x))                                                                                   \
    X(EXPM1, expm1, F(expm1)(x))                                                                             \
    X(LOG, log, F(log)(x))                                                                                   \
    X(LOG1P, log1p, F(log1p)(x))                                                                             \
    X(ERF, erf, F(erf)(x))                                                                                   \
    X(TANH, tanh, F(tanh)(x))                                                                                \
    X(SIGMOID, sigmoid, F(sigmoid)(x))                                                                       \
    X(LEAKY_RELU, leaky_relu, F(select)(x < 0, alpha * x, x))                                                \
    X(ELU, elu, ND_ELU_FORMULA(x))                                                                           \
    X(SELU, selu, beta * ND_ELU_FORMULA(x))                                                                  \
    X(CELU, celu, ND_ELU_FORMULA(x / alpha))                                                                 \
    X(THRESHOLDED_RELU, thresholded_relu, F(select)(x > alpha, x, F(set)(0)))                                \
    X(SOFTPLUS, softplus, F(relu)(x) + F(log1p)(F(exp)(-F(abs)(x))))                                         \
    X(SOFTSIGN, softsign, x / (1 + F(abs)(x)))                                                               \
    X(MISH, mish, F(mish)(x))                                                                                \
    X(GELU, gelu, F(gelu)(x))                                                                                \
    X(GELU_TANH, gelu_tanh, F(gelu_tanh)(x))                                                                 \
    X(HARD_SIGMOID, hard_sigmoid, ND_UNIT_CLAMP(alpha * x + beta))                                           \
    X(HARD_SWISH, hard_swish, x * ND_UNIT_CLAMP(x * F(set)(1.0 / 6) + F(set)(0.5)))                          \
    X(SWISH, swish, F(gated)(x, alpha * x))                                                                  \
    X(AFFINE, affine, alpha * x + beta)

#define ND_FLOAT_BINARY_FUNCTIONS(X)                                                                         \
    X(ADD, add, x + y)                                                                                       \
    X(SUB, sub, x - y)                                                                                       \
    X(MUL, mul, x * y)                                                                                       \
    X(DIV, div, x / y)                                                                                       \
    X(POW, pow, F(pow)(x, y))                                                                                \
    X(MIN, min, F(min_nan)(x, y))                                                                            \
    X(MAX, max, F(max_nan)(x, y))                                                                            \
    X(PRELU, prelu, F(select)(x < 0, x * y, x))

/* These are the C library's for doubles. For vectors, the unary ones are F(name)(x). */
#define ND_LIBRARY_UNARY_FUNCTIONS(X)                                                                        \
    X(SIN, sin, sin(x)) X(COS, cos, cos(x)) X(TAN, tan, tan(x))                                              \
    X(ASIN, asin, asin(x)) X(ACOS, acos, acos(x)) X(ATAN, atan, atan(x))                                     \
    X(SINH, sinh, sinh(x)) X(COSH, cosh, cosh(x))                                                            \
    X(ASINH, asinh, asinh(x)) X(ACOSH, acosh, acosh(x)) X(ATANH, atanh, atanh(x))

#define ND_LIBRARY_BINARY_FUNCTIONS(X)                                                                       \
    X(MOD, mod, scalar_mod(x, y))                                                                            \
    X(FMOD, fmod, scalar_fmod(x, y))

/* Floats to bool. */
#define ND_FLOAT_TESTS(X)                                                                                    \
    X(IS_NAN, is_nan, isnan(x) != 0)                                                                         \
    X(IS_INF, is_inf, isinf(x) && (x < 0 ? alpha : beta) != 0)

/* Numbers of any one type to bool. */
#define ND_COMPARISONS(X)                                                                                    \
    X(EQUAL, equal, x == y)                                                                                  \
    X(LESS, less, x < y)                                                                                     \
    X(LESS_EQUAL, less_equal, x <= y)                                                                        \
    X(GREATER, greater, x > y)                                                                               \
    X(GREATER_EQUAL, greater_equal, x >= y)

/* Here x and y are widened to uint64_t, so that everything wraps, and is_signed tells what they were. */
#define ND_INTEGER_UNARY_FUNCTIONS(X)                                                                        \
    X(ABS, abs, integer_less(x, 0, is_signed) ? -x : x)                                                      \
    X(NEG, neg, -x)                                                                                          \
    X(SIGN, sign, integer_less(x, 0, is_signed) ? UINT64_MAX : x != 0)                                       \
    X(RELU, relu, integer_less(x, 0, is_signed) ? 0 : x)                                                     \
    X(BIT_NOT, bit_not, ~x)

#define ND_INTEGER_BINARY_FUNCTIONS(X)                                                                       \
    X(ADD, add, x + y)                                                                                       \
    X(SUB, sub, x - y)                                                                                       \
    X(MUL, mul, x * y)                                                                                       \
    X(DIV, div, integer_divide(x, y, is_signed))                                                             \
    X(POW, pow, integer_power(x, y, is_signed))                                                              \
    X(MOD, mod, integer_mod(x, y, is_signed))                                                                \
    X(FMOD, fmod, integer_remainder(x, y, is_signed))                                                        \
    X(MIN, min, integer_less(y, x, is_signed) ? y : x)                                                       \
    X(MAX, max, integer_less(x, y, is_signed) ? y : x)                                                       \
    X(PRELU, prelu, integer_less(x, 0, is_signed) ? x * y : x)                                               \
    X(AND, and, x & y)                                                                                       \
    X(OR, or, x | y)                                                                                         \
    X(XOR, xor, x ^ y)                                                                                       \
    X(SHIFT_LEFT, shift_left, y < 64 ? x << y : 0)                                                           \
    X(SHIFT_RIGHT, shift_right, integer_shift_right(x, y, is_signed))
/* clang-format on */
