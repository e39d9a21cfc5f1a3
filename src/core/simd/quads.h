/* src/core/simd/quads.h: a vector as groups of four lanes, within which every ISA shuffles cheaply. */
#pragma once

#include "core/simd/simd.h"

typedef float quad __attribute__((vector_size(4 * sizeof(float)), aligned(1), may_alias));

/* Lanes 0 to 3 are those of a's quad, and 4 to 7 those of b's. */
#define QUAD_LANE(first, lane) ((first) + (lane) % 4 + (lane) / 4 * VEC_LANES)
#define QUAD_AT(first, i, j, k, l)                                                                           \
    QUAD_LANE(first, i), QUAD_LANE(first, j), QUAD_LANE(first, k), QUAD_LANE(first, l)
#define VEC_SHUFFLE_QUADS(a, b, ...) __builtin_shufflevector(a, b, EACH_QUAD(__VA_ARGS__))

#if VEC_LANES == 4
#define EACH_QUAD(...) QUAD_AT(0, __VA_ARGS__)
#elif VEC_LANES == 8
#define EACH_QUAD(...) QUAD_AT(0, __VA_ARGS__), QUAD_AT(4, __VA_ARGS__)
#else
#define EACH_QUAD(...)                                                                                       \
    QUAD_AT(0, __VA_ARGS__), QUAD_AT(4, __VA_ARGS__), QUAD_AT(8, __VA_ARGS__), QUAD_AT(12, __VA_ARGS__)
#endif

/* Quad i is the four floats at rows[4 * i] + offset. */
VEC_INLINE vec vec_load_quads(const float *const *rows, int64_t offset)
{
#if defined(__AVX512F__)
    vec x = _mm512_castps128_ps512(_mm_loadu_ps(rows[0] + offset));
    x = _mm512_insertf32x4(x, _mm_loadu_ps(rows[4] + offset), 1);
    x = _mm512_insertf32x4(x, _mm_loadu_ps(rows[8] + offset), 2);
    return _mm512_insertf32x4(x, _mm_loadu_ps(rows[12] + offset), 3);
#elif defined(__AVX2__)
    return _mm256_loadu2_m128(rows[4] + offset, rows[0] + offset);
#else
    float lanes[VEC_LANES];
    for (int i = 0; i < VEC_LANES; i += 4)
        memcpy(lanes + i, rows[i] + offset, sizeof(quad));
    return vec_load(lanes);
#endif
}

/* Transposes the 4 x 4 floats that the four vectors have at the place of each quad. */
VEC_INLINE void vec_transpose_quads(vec x[4])
{
    vec low[] = {VEC_SHUFFLE_QUADS(x[0], x[1], 0, 4, 1, 5), VEC_SHUFFLE_QUADS(x[2], x[3], 0, 4, 1, 5)};
    vec high[] = {VEC_SHUFFLE_QUADS(x[0], x[1], 2, 6, 3, 7), VEC_SHUFFLE_QUADS(x[2], x[3], 2, 6, 3, 7)};
    x[0] = VEC_SHUFFLE_QUADS(low[0], low[1], 0, 1, 4, 5);
    x[1] = VEC_SHUFFLE_QUADS(low[0], low[1], 2, 3, 6, 7);
    x[2] = VEC_SHUFFLE_QUADS(high[0], high[1], 0, 1, 4, 5);
    x[3] = VEC_SHUFFLE_QUADS(high[0], high[1], 2, 3, 6, 7);
}

/* Folds four vectors for little more than the cost of one. Lane i of every quad then has the result for x[i],
 * whose bits depend neither on i nor on the other three. */
#define VEC_DEFINE_FOURFOLD_REDUCTION(name, combine)                                                         \
    VEC_INLINE vec name(const vec x[4])                                                                      \
    {                                                                                                        \
        vec a =                                                                                              \
            combine(VEC_SHUFFLE_QUADS(x[0], x[1], 0, 4, 1, 5), VEC_SHUFFLE_QUADS(x[0], x[1], 2, 6, 3, 7));   \
        vec b =                                                                                              \
            combine(VEC_SHUFFLE_QUADS(x[2], x[3], 0, 4, 1, 5), VEC_SHUFFLE_QUADS(x[2], x[3], 2, 6, 3, 7));   \
        vec all = combine(VEC_SHUFFLE_QUADS(a, b, 0, 1, 4, 5), VEC_SHUFFLE_QUADS(a, b, 2, 3, 6, 7));         \
        _Pragma("GCC unroll 2") for (int half = VEC_LANES / 2; half >= 4; half /= 2)                         \
        {                                                                                                    \
            float other[VEC_LANES];                                                                          \
            _Pragma("GCC unroll 16") for (int lane = 0; lane < VEC_LANES; lane++)                            \
            {                                                                                                \
                other[lane] = all[lane ^ half];                                                              \
            }                                                                                                \
            all = combine(all, vec_load(other));                                                             \
        }                                                                                                    \
        return all;                                                                                          \
    }

VEC_DEFINE_FOURFOLD_REDUCTION(vec_reduce_four_sums, vec_add)
VEC_DEFINE_FOURFOLD_REDUCTION(vec_reduce_four_maxima, vec_max) /* it may miss a NaN */

VEC_INLINE quad vec_first_quad(vec x)
{
    return __builtin_shufflevector(x, x, 0, 1, 2, 3);
}
