/* Makes a kernel of each entry of functions.h for each type. */
#include "core/ops/scalar_kernels.h"

#include <string.h>

#include "base/util.h"
#include "core/ops/functions.h"
#include "core/ops/kernels/elementwise.h"
#include "core/ops/scalar.h"
#include "core/ops/types.h"

// NOLINTBEGIN(bugprone-macro-parentheses,bugprone-signed-char-misuse,cert-str34-c)
/* clang-format off */
#define SIGNEDNESS(dtype) const bool is_signed BD_UNUSED = ND_TYPE(ND_##dtype) & ND_SIGNED

/* Elements of `type` are worked on as `wide` and stored as `result`. */
#define UNARY(dtype, type, wide, result, name, expression)                                                   \
    ND_STRIP_KERNEL(name##_##dtype, SIGNEDNESS(dtype);                                                        \
                   const double alpha BD_UNUSED = strip.alpha, beta BD_UNUSED = strip.beta;                    \
                   wide x = ND_IN(type, 0);                                                                  \
                   ND_OUT(result) = (result)(expression))
#define BINARY(dtype, type, wide, result, name, expression)                                                  \
    ND_STRIP_KERNEL(name##_##dtype, SIGNEDNESS(dtype);                                                        \
                   wide x = ND_IN(type, 0), y = ND_IN(type, 1);                                              \
                   ND_OUT(result) = (result)(expression))

#define AS_DOUBLE(dtype, type, arity, ...) arity(dtype, type, double, type, __VA_ARGS__)
#define AS_BITS(dtype, type, arity, ...) arity(dtype, type, uint64_t, type, __VA_ARGS__)
#define TO_BOOL(dtype, type, arity, ...) arity(dtype, type, type, uint8_t, __VA_ARGS__)

#define DEFINE_F64_UNARY(op, ...) AS_DOUBLE(F64, double, UNARY, __VA_ARGS__)
#define DEFINE_F64_BINARY(op, ...) AS_DOUBLE(F64, double, BINARY, __VA_ARGS__)
#define DEFINE_FLOAT_BINARY(op, ...) ND_EACH_FLOAT(AS_DOUBLE, BINARY, __VA_ARGS__)
#define DEFINE_INTEGER_UNARY(op, ...) ND_EACH_INTEGER(AS_BITS, UNARY, __VA_ARGS__)
#define DEFINE_INTEGER_BINARY(op, ...) ND_EACH_INTEGER(AS_BITS, BINARY, __VA_ARGS__)
#define DEFINE_TEST(op, ...) TO_BOOL(F64, double, UNARY, __VA_ARGS__)
#define DEFINE_COMPARISON(op, ...)                                                                           \
    ND_EACH_INTEGER(TO_BOOL, BINARY, __VA_ARGS__) TO_BOOL(F64, double, BINARY, __VA_ARGS__)

ND_FLOAT_UNARY_FUNCTIONS(DEFINE_F64_UNARY)
ND_FLOAT_BINARY_FUNCTIONS(DEFINE_F64_BINARY)
ND_LIBRARY_UNARY_FUNCTIONS(DEFINE_F64_UNARY)
ND_LIBRARY_BINARY_FUNCTIONS(DEFINE_FLOAT_BINARY)
ND_INTEGER_UNARY_FUNCTIONS(DEFINE_INTEGER_UNARY)
ND_INTEGER_BINARY_FUNCTIONS(DEFINE_INTEGER_BINARY)
ND_FLOAT_TESTS(DEFINE_TEST)
ND_COMPARISONS(DEFINE_COMPARISON)
UNARY(BOOL, uint8_t, uint8_t, uint8_t, logical_not, !x)
BINARY(STRING, nd_string, nd_string, uint8_t, equal,
       x.size == y.size && (x.size == 0 || memcmp(x.bytes, y.bytes, x.size) == 0))

#define DEFINE_CLIP(dtype, type, ...)                                                                        \
    ND_STRIP_KERNEL(clip_##dtype, type x = ND_IN(type, 0), low = ND_IN(type, 1), high = ND_IN(type, 2);       \
                   type raised = BD_MAX(low, x);                                                             \
                   ND_OUT(type) = BD_MIN(high, raised))
ND_EACH_INTEGER(DEFINE_CLIP)
DEFINE_CLIP(F64, double)

/* Both sides are read, so that the choice needs no branch. */
#define DEFINE_WHERE(size, type)                                                                             \
    ND_STRIP_KERNEL(where_##size, type sides[] = {ND_IN(type, 2), ND_IN(type, 1)};                            \
                   ND_OUT(type) = sides[ND_IN(uint8_t, 0) != 0])
ND_EACH_SIZE(DEFINE_WHERE)

#define ENTRY(dtype, type, op, name) [ND_##op][ND_##dtype] = name##_##dtype,
#define LIST_F64(op, name, expression) ENTRY(F64, double, op, name)
#define LIST_FLOATS(op, name, expression) ND_EACH_FLOAT(ENTRY, op, name)
#define LIST_INTEGERS(op, name, expression) ND_EACH_INTEGER(ENTRY, op, name)
#define LIST_BOOL(op, name, expression) [ND_##op][ND_BOOL] = name##_U8,

static nd_strip_kernel *const unary_kernels[ND_UNARY_COUNT][ND_DTYPE_COUNT] = {
    ND_FLOAT_UNARY_FUNCTIONS(LIST_F64)
    ND_LIBRARY_UNARY_FUNCTIONS(LIST_F64)
    ND_FLOAT_TESTS(LIST_F64)
    ND_INTEGER_UNARY_FUNCTIONS(LIST_INTEGERS)
    [ND_NOT][ND_BOOL] = logical_not_BOOL,
};

static nd_strip_kernel *const binary_kernels[ND_BINARY_COUNT][ND_DTYPE_COUNT] = {
    ND_FLOAT_BINARY_FUNCTIONS(LIST_F64)
    ND_LIBRARY_BINARY_FUNCTIONS(LIST_FLOATS)
    ND_INTEGER_BINARY_FUNCTIONS(LIST_INTEGERS)
    ND_COMPARISONS(LIST_F64)
    ND_COMPARISONS(LIST_INTEGERS)
    ND_COMPARISONS(LIST_BOOL)
    [ND_AND][ND_BOOL] = and_U8,
    [ND_OR][ND_BOOL] = or_U8,
    [ND_XOR][ND_BOOL] = xor_U8,
    [ND_EQUAL][ND_STRING] = equal_STRING,
};

#define LIST_CLIP(dtype, type, ...) [ND_##dtype] = clip_##dtype,
static nd_strip_kernel *const clip_kernels[ND_DTYPE_COUNT] = {ND_EACH_INTEGER(LIST_CLIP) [ND_F64] = clip_F64};

#define LIST_WHERE(size, type) [size] = where_##size,
static nd_strip_kernel *const where_kernels[sizeof(nd_string) + 1] = {ND_EACH_SIZE(LIST_WHERE)};
/* clang-format on */
// NOLINTEND(bugprone-macro-parentheses,bugprone-signed-char-misuse,cert-str34-c)

nd_strip_kernel *nd_unary_kernel(nd_unary_op op, nd_dtype dtype)
{
    return dtype == ND_F32 ? nd_elementwise_kernels()->unary[op] : unary_kernels[op][dtype];
}

nd_strip_kernel *nd_binary_kernel(nd_binary_op op, nd_dtype dtype)
{
    nd_strip_kernel *scalar = binary_kernels[op][dtype];
    return scalar || dtype != ND_F32 ? scalar : nd_elementwise_kernels()->binary[op];
}

nd_strip_kernel *nd_clip_kernel(nd_dtype dtype)
{
    return dtype == ND_F32 ? nd_elementwise_kernels()->clip : clip_kernels[dtype];
}

nd_strip_kernel *nd_where_kernel(nd_dtype dtype)
{
    size_t size = nd_dtype_size(dtype);
    return size == sizeof(float) ? nd_elementwise_kernels()->where : where_kernels[size];
}
