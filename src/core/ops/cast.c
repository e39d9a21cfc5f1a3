#include "core/ops/cast.h"

#include <string.h>

#include "core/ops/convert.h"

#define READ_PLAIN(x) (x)
#define READ_F16(x) from_f16(x)
#define READ_BF16(x) from_bf16(x)

#define IS_FLOAT(x) _Generic((x), float : true, double : true, default : false)
#define WRITE_BOOL(to, x) ((x) != 0)
#define WRITE_INTEGER(to, x) (IS_FLOAT(x) ? truncate_float((double)(x), (to) == ND_U64) : (uint64_t)(x))
#define WRITE_FLOAT(to, x) (x)
#define WRITE_F16(to, x) to_16_bits((double)(x), F16_FRACTION)
#define WRITE_BF16(to, x) to_16_bits((double)(x), BF16_FRACTION)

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
    ND_KERNEL(cast_##from##_to_##to, ND_AT(to_type, 0) = (to_type)write(ND_##to, read(ND_AT(from_type, 1))))
#define DEFINE_CASTS_FROM(...) EACH_TARGET(DEFINE_CAST, __VA_ARGS__)
EACH_SOURCE(DEFINE_CASTS_FROM) // NOLINT(bugprone-signed-char-misuse,cert-str34-c)

/* Pixels arrive as bytes, and weights as halves. The compiler uses vectors for a run of fixed length. */
#define DEFINE_WIDENING(from, from_type, read)                                                               \
    static void widen_##from(const nd_tile *tile)                                                            \
    {                                                                                                        \
        enum { RUN = 16 };                                                                                   \
        nd_tile rest = *tile;                                                                                \
        if (tile->rows.extent == 1 && tile->inner.steps[0] == 1 && tile->inner.steps[1] == 1) {              \
            float *out = tile->data[0];                                                                      \
            from_type *x = tile->data[1], run[RUN]; /* NOLINT(bugprone-macro-parentheses) */                 \
            for (; rest.inner.extent >= RUN; rest.inner.extent -= RUN, x += RUN, out += RUN) {               \
                memcpy(run, x, sizeof run);                                                                  \
                for (int i = 0; i < RUN; i++)                                                                \
                    out[i] = read(run[i]);                                                                   \
            }                                                                                                \
            rest.data[0] = out;                                                                              \
            rest.data[1] = x;                                                                                \
        }                                                                                                    \
        cast_##from##_to_F32(&rest);                                                                         \
    }
DEFINE_WIDENING(U8, uint8_t, READ_PLAIN)
DEFINE_WIDENING(F16, uint16_t, READ_F16)

#define KERNEL_OF(from, to)                                                                                  \
    (ND_##to == ND_F32 && ND_##from == ND_U8    ? widen_U8                                                   \
     : ND_##to == ND_F32 && ND_##from == ND_F16 ? widen_F16                                                  \
                                                : cast_##from##_to_##to)
#define LIST_CAST(to, to_type, write, from) [ND_##to] = KERNEL_OF(from, to),
#define LIST_CASTS_FROM(from, from_type, read) [ND_##from] = {EACH_TARGET(LIST_CAST, from)},
nd_kernel *const nd_cast_kernels[ND_DTYPE_COUNT][ND_DTYPE_COUNT] = {
    [ND_BOOL] = {EACH_TARGET(LIST_CAST, U8)},
    EACH_SOURCE(LIST_CASTS_FROM)
};
/* clang-format on */
