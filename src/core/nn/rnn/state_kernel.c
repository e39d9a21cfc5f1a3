#include "core/nn/rnn/state_kernels.h"
#include "core/simd/simd.h"

enum {
    VECTORS = 4 /* of columns at a time, for sums that do not wait on each other */
};

VEC_INLINE void update_columns(const nd_state_update *u, int64_t column, int64_t vectors, int64_t left)
{
    vec added[VECTORS] = {0};
    for (int64_t row = 0; u->rate && row < u->rows; row++) {
        vec weight = vec_set(u->key[row] * u->factors[row * u->factor_step]);
#pragma GCC unroll 4
        for (int64_t v = 0; v < vectors; v++)
            added[v] = vec_fma(
                weight, vec_load_up_to(u->state + row * u->columns + column + v * VEC_LANES, left), added[v]);
    }
#pragma GCC unroll 4
    for (int64_t v = 0; v < vectors; v++)
        added[v] =
            (vec_load_up_to(u->value + column + v * VEC_LANES, left) - added[v]) * (u->rate ? *u->rate : 1);
    for (int64_t row = 0; row < u->rows; row++) {
        vec key = vec_set(u->key[row]), factor = vec_set(u->factors[row * u->factor_step]);
        float *at = u->state + row * u->columns + column;
#pragma GCC unroll 4
        for (int64_t v = 0; v < vectors; v++)
            vec_store_up_to(at + v * VEC_LANES, left,
                            vec_fma(key, added[v], factor * vec_load_up_to(at + v * VEC_LANES, left)));
    }
}

static void update(const nd_state_update *u)
{
    const int64_t wide = (int64_t)VECTORS * VEC_LANES;
    int64_t column = 0;
    for (; u->columns - column >= wide; column += wide)
        update_columns(u, column, VECTORS, wide);
    for (; column < u->columns; column += VEC_LANES)
        update_columns(u, column, 1, u->columns - column);
}

VEC_INLINE void read_columns(const nd_state_update *u, const float *query, float scale, float *out,
                             int64_t column, int64_t vectors, int64_t left)
{
    vec sums[VECTORS] = {0};
    for (int64_t row = 0; row < u->rows; row++) {
#pragma GCC unroll 4
        for (int64_t v = 0; v < vectors; v++)
            sums[v] =
                vec_fma(vec_set(query[row]),
                        vec_load_up_to(u->state + row * u->columns + column + v * VEC_LANES, left), sums[v]);
    }
#pragma GCC unroll 4
    for (int64_t v = 0; v < vectors; v++)
        vec_store_up_to(out + column + v * VEC_LANES, left, sums[v] * scale);
}

static void read_state(const nd_state_update *u, const float *query, float scale, float *out)
{
    const int64_t wide = (int64_t)VECTORS * VEC_LANES;
    int64_t column = 0;
    for (; u->columns - column >= wide; column += wide)
        read_columns(u, query, scale, out, column, VECTORS, wide);
    for (; column < u->columns; column += VEC_LANES)
        read_columns(u, query, scale, out, column, 1, u->columns - column);
}

const nd_state_kernels KERNEL(nd_state_current) = {update, read_state};
