#include "core/ops/kernels/elementwise.h"

#include "base/util.h"
#include "core/ops/convert.h"
#include "core/ops/functions.h"
#include "core/simd/halves.h"
#include "core/simd/rare_functions.h"

#define F(name) vec_##name

/* Runs a statement for each vector. With `ways` of 2, two of them hide each other's latency. */
#define VECTOR_KERNEL(name, ways, ...)                                                                       \
    static void name(const nd_strip *given)                                                                  \
    {                                                                                                        \
        const nd_strip strip = *given; /* which no store can alias */                                        \
        const vec alpha BD_UNUSED = vec_set(strip.alpha), beta BD_UNUSED = vec_set(strip.beta);              \
        const int64_t stride = (int64_t)(VEC_IS_BASELINE ? 1 : (ways)) * VEC_LANES;                          \
        for (int64_t at = 0; at < strip.count; at += stride) {                                               \
            _Pragma("GCC unroll 2") for (int64_t i = 0; i < stride; i += VEC_LANES)                          \
            {                                                                                                \
                __VA_ARGS__;                                                                                 \
            }                                                                                                \
        }                                                                                                    \
    }

#define FLOATS(input) vec_load(&ND_IN(float, input))
#define BYTES(input) ivec_load_bytes(&ND_IN(uint8_t, input))
#define HALVES(input) (*(const half_vec *)&ND_IN(uint16_t, input))
#define PUT_FLOATS(value) vec_store(&ND_OUT(float), value)
#define PUT_BOOLS(mask) ivec_store_bytes(&ND_OUT(uint8_t), (mask)&1)

#define DEFINE_UNARY(op, name, expression)                                                                   \
    VECTOR_KERNEL(map_##name, 2, vec x = FLOATS(0); PUT_FLOATS(expression))
#define DEFINE_RARE(op, name, expression) VECTOR_KERNEL(map_##name, 1, PUT_FLOATS(vec_##name(FLOATS(0))))
#define DEFINE_BINARY(op, name, expression)                                                                  \
    VECTOR_KERNEL(map_##name, 2, vec x = FLOATS(0), y = FLOATS(1); PUT_FLOATS(expression))
#define DEFINE_COMPARISON(op, name, expression)                                                              \
    VECTOR_KERNEL(map_##name, 2, vec x = FLOATS(0), y = FLOATS(1); PUT_BOOLS(expression))
ND_FLOAT_UNARY_FUNCTIONS(DEFINE_UNARY)
ND_LIBRARY_UNARY_FUNCTIONS(DEFINE_RARE)
ND_FLOAT_BINARY_FUNCTIONS(DEFINE_BINARY)
ND_COMPARISONS(DEFINE_COMPARISON)
VECTOR_KERNEL(map_is_nan, 1, PUT_BOOLS(vec_is_nan(FLOATS(0))))
VECTOR_KERNEL(map_is_inf, 1, vec x = FLOATS(0);
              PUT_BOOLS(((x == -INFINITY) & (alpha != 0.0F)) | ((x == INFINITY) & (beta != 0.0F))))
VECTOR_KERNEL(map_clip, 2, PUT_FLOATS(vec_clamp(FLOATS(0), FLOATS(1), FLOATS(2))))
VECTOR_KERNEL(map_where, 2, PUT_FLOATS(vec_select(BYTES(0) != 0, FLOATS(1), FLOATS(2))))

VECTOR_KERNEL(from_u8, 2, PUT_FLOATS(vec_from_ints(BYTES(0))))
VECTOR_KERNEL(from_i8, 1, PUT_FLOATS(vec_from_ints((BYTES(0) ^ 128) - 128)))
VECTOR_KERNEL(from_i32, 1, PUT_FLOATS(vec_from_ints((ivec)vec_load((const float *)&ND_IN(int32_t, 0)))))
VECTOR_KERNEL(from_halves, 2, PUT_FLOATS(vec_from_f16(HALVES(0))))
VECTOR_KERNEL(from_brain_halves, 1, PUT_FLOATS(vec_from_bf16(HALVES(0))))
VECTOR_KERNEL(to_halves, 2, *(half_vec *)&ND_OUT(uint16_t) = vec_to_f16(FLOATS(0)))
VECTOR_KERNEL(to_brain_halves, 1, *(half_vec *)&ND_OUT(uint16_t) = vec_to_bf16(FLOATS(0)))
VECTOR_KERNEL(to_bools, 1, PUT_BOOLS(FLOATS(0) != 0.0F))

VEC_INLINE bool fits_ints(vec x)
{
    return !vec_any(~(vec_abs(x) < 0x1p31F));
}

__attribute__((noinline)) static ivec truncate_each(vec x)
{
    ivec low;
    for (int lane = 0; lane < VEC_LANES; lane++)
        low[lane] = (int32_t)truncate_float(x[lane], false);
    return low;
}

/* The low 32 bits of truncate_float's. */
VEC_INLINE ivec truncated(vec x)
{
    return __builtin_expect(fits_ints(x), true) ? __builtin_convertvector(x, ivec) : truncate_each(x);
}

VEC_INLINE void store_longs(int64_t *out, vec x)
{
    typedef int64_t longs __attribute__((vector_size(2 * sizeof(vec)), aligned(8), may_alias));
    if (__builtin_expect(fits_ints(x), true))
        *(longs *)out = __builtin_convertvector(__builtin_convertvector(x, ivec), longs);
    else
        for (int lane = 0; lane < VEC_LANES; lane++)
            out[lane] = (int64_t)truncate_float(x[lane], false);
}

VECTOR_KERNEL(to_bytes, 1, ivec_store_bytes(&ND_OUT(uint8_t), truncated(FLOATS(0))))
VECTOR_KERNEL(to_shorts, 1,
              *(half_vec *)&ND_OUT(uint16_t) = __builtin_convertvector(truncated(FLOATS(0)), half_vec))
VECTOR_KERNEL(to_ints, 1, PUT_FLOATS((vec)truncated(FLOATS(0))))
VECTOR_KERNEL(to_longs, 1, store_longs(&ND_OUT(int64_t), FLOATS(0)))

static void pack(const nd_place *from, int64_t rows, int64_t length, float *to)
{
    const float *x = (const float *)from->data;
    const int64_t step = from->step, pitch = from->pitch;
    for (int64_t row = 0; row < rows; row++, to += length) {
        if (step == 0) {
            vec same = vec_broadcast(x + row * pitch);
            for (int64_t i = 0; i < length; i += VEC_LANES)
                vec_store(to + i, same);
        } else {
            for (int64_t i = 0; i < length; i += VEC_LANES)
                vec_store(to + i, vec_load_up_to(x + row * pitch + i, length - i));
        }
    }
}

static void unpack(const float *from, int64_t rows, int64_t length, const nd_place *to)
{
    float *out = (float *)to->data;
    for (int64_t row = 0, pitch = to->pitch; row < rows; row++, from += length)
        for (int64_t i = 0; i < length; i += VEC_LANES)
            vec_store_up_to(out + row * pitch + i, length - i, vec_load(from + i));
}

/* clang-format off */
#define LIST(op, name, expression) [ND_##op] = map_##name,
const nd_elementwise_table KERNEL(nd_elementwise_kernels) = {
    .unary = {ND_FLOAT_UNARY_FUNCTIONS(LIST) ND_LIBRARY_UNARY_FUNCTIONS(LIST) ND_FLOAT_TESTS(LIST)},
    .binary = {ND_FLOAT_BINARY_FUNCTIONS(LIST) ND_COMPARISONS(LIST)},
    .to_floats = {[ND_BOOL] = from_u8, [ND_U8] = from_u8, [ND_I8] = from_i8, [ND_I32] = from_i32,
                  [ND_F16] = from_halves, [ND_BF16] = from_brain_halves},
    .from_floats = {[ND_BOOL] = to_bools, [ND_U8] = to_bytes, [ND_I8] = to_bytes, [ND_U16] = to_shorts,
                    [ND_I16] = to_shorts, [ND_U32] = to_ints, [ND_I32] = to_ints, [ND_I64] = to_longs,
                    [ND_F16] = to_halves, [ND_BF16] = to_brain_halves},
    .clip = map_clip,
    .where = map_where,
    .pack = pack,
    .unpack = unpack,
};
/* clang-format on */
