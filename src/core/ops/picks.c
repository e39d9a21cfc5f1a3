#include "core/ops/picks.h"

#include <string.h>

#include "base/util.h"
#include "core/ops/scalar_kernels.h"
#include "core/ops/types.h"

enum {
    CHUNK = 16,
    LONGEST_CHUNKED = 256, /* bytes that move faster in chunks than through a call */
    AHEAD = 8,             /* picks between a block's prefetch and its move */
};

/* Inlined for each common size, so that an element moves in one instruction and not through a call. */
static inline __attribute__((always_inline)) void take_sized(char *to, const char *from, const int64_t *picks,
                                                             int64_t count, size_t size)
{
    for (int64_t i = 0; i < count; i++)
        if (picks[i] != ND_NO_PICK)
            memcpy(to + i * size, from + picks[i] * size, size);
}

static void take_blocks(char *to, const char *from, const int64_t *picks, int64_t count, size_t size)
{
    for (int64_t i = 0; i < count; i++, to += size) {
        if (i + AHEAD < count &&
            picks[i + AHEAD] != ND_NO_PICK) { /* a table's rows are seldom in the cache */
            __builtin_prefetch(from + picks[i + AHEAD] * size);
            __builtin_prefetch(from + picks[i + AHEAD] * size + size / 2);
        }
        if (picks[i] == ND_NO_PICK)
            continue;
        const char *block = from + picks[i] * size;
        if (size < CHUNK || size > LONGEST_CHUNKED) {
            memcpy(to, block, size);
            continue;
        }
        for (size_t at = 0; at + CHUNK < size; at += CHUNK)
            memcpy(to + at, block + at, CHUNK);
        memcpy(to + size - CHUNK, block + size - CHUNK, CHUNK);
    }
}

void nd_take_picks(char *to, const char *from, const int64_t *picks, int64_t count, size_t size)
{
    if (size == 1)
        take_sized(to, from, picks, count, 1);
    else if (size == 4)
        take_sized(to, from, picks, count, 4);
    else if (size == 8)
        take_sized(to, from, picks, count, 8);
    else if (size == 12)
        take_sized(to, from, picks, count, 12);
    else
        take_blocks(to, from, picks, count, size);
}

static inline __attribute__((always_inline)) void put_sized(char *to, const char *from, const int64_t *picks,
                                                            int64_t count, size_t size)
{
    for (int64_t i = 0; i < count; i++)
        memcpy(to + picks[i] * size, from + i * size, size);
}

/* Integers wrap, and a NaN on either side wins. */
// NOLINTBEGIN(bugprone-macro-parentheses,misc-redundant-expression,bugprone-signed-char-misuse,cert-str34-c)
#define DEFINE_JOIN(dtype, type, wide)                                                                       \
    static void join_##dtype(void *to, const void *from, const int64_t *picks, int64_t count,                \
                             int64_t length, nd_binary_op op)                                                \
    {                                                                                                        \
        const type *update = from;                                                                           \
        for (int64_t i = 0; i < count; i++)                                                                  \
            for (type *at = (type *)to + picks[i] * length, *end = at + length; at < end; at++) {            \
                type x = *at, y = *update++, most = x > y ? x : y, least = x < y ? x : y;                    \
                *at = op == ND_ADD   ? (type)((wide)x + (wide)y)                                             \
                      : op == ND_MUL ? (type)((wide)x * (wide)y)                                             \
                      : x != x       ? x                                                                     \
                      : op == ND_MAX ? most                                                                  \
                                     : least;                                                                \
            }                                                                                                \
    }
ND_EACH_INTEGER(DEFINE_JOIN, uint64_t)
DEFINE_JOIN(F32, float, float)
DEFINE_JOIN(F64, double, double)
// NOLINTEND(bugprone-macro-parentheses,misc-redundant-expression,bugprone-signed-char-misuse,cert-str34-c)

void nd_put_picks(char *to, const char *from, const int64_t *picks, int64_t count, nd_dtype dtype,
                  int64_t length, const nd_binary_op *combine)
{
#define LIST_JOIN(dtype, ...) [ND_##dtype] = join_##dtype,
    static __typeof__(join_F32) *const joins[ND_DTYPE_COUNT] = {ND_EACH_INTEGER(LIST_JOIN)
                                                                    ND_EACH_FLOAT(LIST_JOIN)};
    size_t element = nd_dtype_size(dtype), size = (size_t)length * element;
    if (combine && length >= ND_GRAIN) {
        nd_strip_kernel *kernel = nd_binary_kernel(*combine, dtype);
        int64_t whole = length / ND_GRAIN * ND_GRAIN;
        for (int64_t i = 0; i < count; i++, from += size) {
            char *block = to + picks[i] * size;
            kernel(&(nd_strip){whole, block, {block, from}, {1, 1}});
            joins[dtype](block + whole * element, from + whole * element, &(int64_t){0}, 1, length - whole,
                         *combine);
        }
    } else if (combine) {
        joins[dtype](to, from, picks, count, length, *combine);
    } else if (size == 4) {
        put_sized(to, from, picks, count, 4);
    } else if (size == 8) {
        put_sized(to, from, picks, count, 8);
    } else {
        put_sized(to, from, picks, count, size);
    }
}
