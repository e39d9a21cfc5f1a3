/* Makes a kernel of each entry of functions.h for each type. */
#include "core/ops/scalar_kernels.h"

#include <string.h>

#include "base/util.h"
#include "core/ops/functions.h"
#include "core/ops/scalar.h"
#include "core/ops/types.h"

// NOLINTBEGIN(bugprone-macro-parentheses,bugprone-signed-char-misuse,cert-str34-c)
/* clang-format off */
#define SIGNEDNESS(dtype) const bool is_signed BD_UNUSED = ND_TYPE(ND_##dtype) & ND_SIGNED

/* Elements of `type` are worked on as `wide` and stored as `result`. */
#define UNARY(dtype, type, wide, result, name, expression)                                                   \
    ND_KERNEL(name##_##dtype, SIGNEDNESS(dtype);                                                             \
              const double alpha BD_UNUSED = tile.alpha, beta BD_UNUSED = tile.beta;                         \
              wide x = ND_AT(type, 1);                                                                       \
              ND_AT(result, 0) = (result)(expression))
#define BINARY(dtype, type, wide, result, name, expression)                                                  \
    ND_KERNEL(name##_##dtype, SIGNEDNESS(dtype);                                                             \
              wide x = ND_AT(type, 1), y = ND_AT(type, 2);                                                   \
              ND_AT(result, 0) = (result)(expression))

#define AS_DOUBLE(dtype, type, arity, ...) arity(dtype, type, double, type, __VA_ARGS__)
#define AS_BITS(dtype, type, arity, ...) arity(dtype, type, uint64_t, type, __VA_ARGS__)
#define TO_BOOL(dtype, type, arity, ...) arity(dtype, type, type, uint8_t, __VA_ARGS__)

#define DEFINE_F64_UNARY(op, ...) AS_DOUBLE(F64, double, UNARY, __VA_ARGS__)
#define DEFINE_F64_BINARY(op, ...) AS_DOUBLE(F64, double, BINARY, __VA_ARGS__)
#define DEFINE_FLOAT_UNARY(op, ...) ND_EACH_FLOAT(AS_DOUBLE, UNARY, __VA_ARGS__)
#define DEFINE_FLOAT_BINARY(op, ...) ND_EACH_FLOAT(AS_DOUBLE, BINARY, __VA_ARGS__)
#define DEFINE_INTEGER_UNARY(op, ...) ND_EACH_INTEGER(AS_BITS, UNARY, __VA_ARGS__)
#define DEFINE_INTEGER_BINARY(op, ...) ND_EACH_INTEGER(AS_BITS, BINARY, __VA_ARGS__)
#define DEFINE_TEST(op, ...) ND_EACH_FLOAT(TO_BOOL, UNARY, __VA_ARGS__)
#define DEFINE_COMPARISON(op, ...)                                                                           \
    ND_EACH_INTEGER(TO_BOOL, BINARY, __VA_ARGS__) ND_EACH_FLOAT(TO_BOOL, BINARY, __VA_ARGS__)

ND_FLOAT_UNARY_FUNCTIONS(DEFINE_F64_UNARY)
ND_FLOAT_BINARY_FUNCTIONS(DEFINE_F64_BINARY)
ND_LIBRARY_UNARY_FUNCTIONS(DEFINE_FLOAT_UNARY)
ND_LIBRARY_BINARY_FUNCTIONS(DEFINE_FLOAT_BINARY)
ND_INTEGER_UNARY_FUNCTIONS(DEFINE_INTEGER_UNARY)
ND_INTEGER_BINARY_FUNCTIONS(DEFINE_INTEGER_BINARY)
ND_FLOAT_TESTS(DEFINE_TEST)
ND_COMPARISONS(DEFINE_COMPARISON)
UNARY(BOOL, uint8_t, uint8_t, uint8_t, logical_not, !x)
BINARY(STRING, nd_string, nd_string, uint8_t, equal,
       x.size == y.size && (x.size == 0 || memcmp(x.bytes, y.bytes, x.size) == 0))

#define DEFINE_CLIP(dtype, type, ...)                                                                        \
    ND_KERNEL(clip_##dtype, type raised = BD_MAX(ND_AT(type, 2), ND_AT(type, 1));                            \
              ND_AT(type, 0) = BD_MIN(ND_AT(type, 3), raised))
ND_EACH_INTEGER(DEFINE_CLIP)
DEFINE_CLIP(F64, double)

/* Both sides are read, so that the choice needs no branch. */
#define DEFINE_WHERE(size, type)                                                                             \
    ND_KERNEL(where_##size, type sides[] = {ND_AT(type, 3), ND_AT(type, 2)};                                 \
              ND_AT(type, 0) = sides[ND_AT(uint8_t, 1) != 0])
ND_EACH_SIZE(DEFINE_WHERE)

#define ENTRY(dtype, type, op, name) [ND_##op][ND_##dtype] = name##_##dtype,
#define LIST_F64(op, name, expression) ENTRY(F64, double, op, name)
#define LIST_FLOATS(op, name, expression) ND_EACH_FLOAT(ENTRY, op, name)
#define LIST_INTEGERS(op, name, expression) ND_EACH_INTEGER(ENTRY, op, name)
#define LIST_BOOL(op, name, expression) [ND_##op][ND_BOOL] = name##_U8,

nd_kernel *const nd_scalar_unary_kernels[ND_UNARY_COUNT][ND_DTYPE_COUNT] = {
    ND_FLOAT_UNARY_FUNCTIONS(LIST_F64)
    ND_LIBRARY_UNARY_FUNCTIONS(LIST_FLOATS)
    ND_FLOAT_TESTS(LIST_FLOATS)
    ND_INTEGER_UNARY_FUNCTIONS(LIST_INTEGERS)
    [ND_NOT][ND_BOOL] = logical_not_BOOL,
};

nd_kernel *const nd_scalar_binary_kernels[ND_BINARY_COUNT][ND_DTYPE_COUNT] = {
    ND_FLOAT_BINARY_FUNCTIONS(LIST_F64)
    ND_LIBRARY_BINARY_FUNCTIONS(LIST_FLOATS)
    ND_INTEGER_BINARY_FUNCTIONS(LIST_INTEGERS)
    ND_COMPARISONS(LIST_FLOATS)
    ND_COMPARISONS(LIST_INTEGERS)
    ND_COMPARISONS(LIST_BOOL)
    [ND_AND][ND_BOOL] = and_U8,
    [ND_OR][ND_BOOL] = or_U8,
    [ND_XOR][ND_BOOL] = xor_U8,
    [ND_EQUAL][ND_STRING] = equal_STRING,
};

#define LIST_CLIP(dtype, type, ...) [ND_##dtype] = clip_##dtype,
nd_kernel *const nd_scalar_clip_kernels[ND_DTYPE_COUNT] = {ND_EACH_INTEGER(LIST_CLIP) [ND_F64] = clip_F64};

#define LIST_WHERE(size, type) [size] = where_##size,
nd_kernel *const nd_where_kernels[sizeof(nd_string) + 1] = {ND_EACH_SIZE(LIST_WHERE)};
/* clang-format on */
// NOLINTEND(bugprone-macro-parentheses,bugprone-signed-char-misuse,cert-str34-c)
