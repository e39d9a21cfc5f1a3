#include "core/ops/cast.h"

#include "core/ops/convert.h"
#include "core/ops/kernels/elementwise.h"

/* Called, since these are rare and would be most of the code here. */
__attribute__((noinline)) static uint16_t narrow(double value, int fraction_bits)
{
    return to_16_bits(value, fraction_bits);
}

#define READ_PLAIN(x) (x)
#define READ_F16(x) from_f16(x)
#define READ_BF16(x) from_bf16(x)

#define IS_FLOAT(x) _Generic((x), float : true, double : true, default : false)
#define WRITE_BOOL(to, x) ((x) != 0)
#define WRITE_INTEGER(to, x) (IS_FLOAT(x) ? truncate_float((double)(x), (to) == ND_U64) : (uint64_t)(x))
#define WRITE_FLOAT(to, x) (x)
#define WRITE_F16(to, x) narrow((double)(x), F16_FRACTION)
#define WRITE_BF16(to, x) narrow((double)(x), BF16_FRACTION)

/* clang-format off */
#define EACH_TARGET(X, ...)                                                                                  \
    X(BOOL, uint8_t, WRITE_BOOL, __VA_ARGS__)                                                                \
    ND_EACH_INTEGER(X, WRITE_INTEGER, __VA_ARGS__)                                                           \
    ND_EACH_FLOAT(X, WRITE_FLOAT, __VA_ARGS__)                                                               \
    X(F16, uint16_t, WRITE_F16, __VA_ARGS__)                                                                 \
    X(BF16, uint16_t, WRITE_BF16, __VA_ARGS__)

/* Spelled out, since a macro cannot expand within itself. */
#define EACH_SOURCE(X)                                                                                       \
    X(U8, uint8_t, READ_PLAIN) X(U16, uint16_t, READ_PLAIN) X(U32, uint32_t, READ_PLAIN)                     \
    X(U64, uint64_t, READ_PLAIN) X(I8, int8_t, READ_PLAIN) X(I16, int16_t, READ_PLAIN)                       \
    X(I32, int32_t, READ_PLAIN) X(I64, int64_t, READ_PLAIN) X(F32, float, READ_PLAIN)                        \
    X(F64, double, READ_PLAIN) X(F16, uint16_t, READ_F16) X(BF16, uint16_t, READ_BF16)

#define DEFINE_CAST(to, to_type, write, from, from_type, read)                                               \
    ND_STRIP_KERNEL(cast_##from##_to_##to, from_type x = ND_IN(from_type, 0);                                 \
                   ND_OUT(to_type) = (to_type)write(ND_##to, read(x)))
#define DEFINE_CASTS_FROM(...) EACH_TARGET(DEFINE_CAST, __VA_ARGS__)
EACH_SOURCE(DEFINE_CASTS_FROM) // NOLINT(bugprone-signed-char-misuse,cert-str34-c)

#define LIST_CAST(to, to_type, write, from) [ND_##to] = cast_##from##_to_##to,
#define LIST_CASTS_FROM(from, from_type, read) [ND_##from] = {EACH_TARGET(LIST_CAST, from)},
static nd_strip_kernel *const casts[ND_DTYPE_COUNT][ND_DTYPE_COUNT] = {
    [ND_BOOL] = {EACH_TARGET(LIST_CAST, U8)},
    EACH_SOURCE(LIST_CASTS_FROM)
};
/* clang-format on */

nd_strip_kernel *nd_cast_kernel(nd_dtype from, nd_dtype to)
{
    const nd_elementwise_table *vectors = nd_elementwise_kernels();
    nd_strip_kernel *vector = to == ND_F32     ? vectors->to_floats[from]
                              : from == ND_F32 ? vectors->from_floats[to]
                                               : NULL;
    return vector ? vector : casts[from][to];
}
