#include "core/nn/kernels/shared.h"

enum {
    CHAINS = 4 /* independent sums, so that no addition waits for the one before */
};

/* The mean of x - centre, or of its square. */
VEC_INLINE float mean_of(const float *x, int64_t length, float centre, bool squared)
{
    vec sums[CHAINS] = {0};
    int64_t i = 0;
    while (length - i >= (int64_t)CHAINS * VEC_LANES) {
        UNROLLED
        for (int chain = 0; chain < CHAINS; chain++, i += VEC_LANES) {
            vec d = vec_load(x + i) - centre;
            sums[chain] = squared ? vec_fma(d, d, sums[chain]) : sums[chain] + d;
        }
    }
    for (; i < length; i += VEC_LANES) {
        vec d = vec_load_first_or(x + i, (size_t)BD_MIN(length - i, VEC_LANES), centre) - centre;
        sums[0] = squared ? vec_fma(d, d, sums[0]) : sums[0] + d;
    }
    return vec_reduce_sum((sums[0] + sums[1]) + (sums[2] + sums[3])) / (float)length;
}

VEC_INLINE void store_normal(const nd_norm_row *r, const float *x, float mean, float factor, int64_t i,
                             int64_t left)
{
    vec scale = r->scale ? vec_load_up_to(r->scale + i, left) : vec_set(1);
    vec bias = r->bias ? vec_load_up_to(r->bias + i, left) : vec_set(0);
    vec_store_up_to(r->out + i, left, vec_fma((vec_load_up_to(x + i, left) - mean) * factor, scale, bias));
}

void KERNEL(nd_nn_normalize)(const nd_norm_row *row)
{
    const nd_norm_row r = *row; /* a copy that the stores cannot alias */
    for (int64_t i = 0; r.residual && i < r.length; i += VEC_LANES) {
        int64_t left = r.length - i;
        vec_store_up_to(r.sum + i, left,
                        vec_load_up_to(r.x + i, left) + vec_load_up_to(r.residual + i, left));
    }
    const float *x = r.residual ? r.sum : r.x;
    float mean = r.rms ? 0 : mean_of(x, r.length, 0, false);
    float factor = 1 / sqrtf(mean_of(x, r.length, mean, true) + r.epsilon);
    int64_t i = 0;
    for (; r.scale && r.bias && r.length - i >= PANEL_WIDTH; i += PANEL_WIDTH) {
        __builtin_prefetch(r.x + r.length + i); /* the next row */
        __builtin_prefetch(r.out + r.length + i);
        store_normal(&r, x, mean, factor, i, VEC_LANES);
        store_normal(&r, x, mean, factor, i + VEC_LANES, VEC_LANES);
    }
    for (; i < r.length; i += VEC_LANES)
        store_normal(&r, x, mean, factor, i, r.length - i);
}

/* Also puts -infinity after the row's end. A NaN may be missed here, but it reaches the sum. */
VEC_INLINE float greatest_score(float *row, int64_t length, int64_t padded)
{
    float *last = row + padded - VEC_LANES;
    ivec inside = vec_first_lanes((size_t)(length - (padded - VEC_LANES)));
    vec greatest = vec_select(inside, vec_load(last), vec_set(-INFINITY));
    vec_store(last, greatest);
    for (; row < last; row += VEC_LANES)
        greatest = vec_max(greatest, vec_load(row));
    return vec_reduce_numbers_max(greatest);
}

/* Turns scores into exp(score - greatest) and sums them. Only the small ones lose digits to the plain
 * change of base, and beside the greatest, which gives 1, those do not count. */
VEC_INLINE float weigh_scores(float *row, int64_t padded, float greatest)
{
    vec sum = vec_set(0);
    for (int64_t i = 0; i < padded; i += VEC_LANES) {
        vec exponent = (vec_load(row + i) - greatest) * (float)M_LOG2E, rounded;
        vec fraction = vec_exp2_split(exponent, &rounded);
        vec weight = vec_zero_where(exponent < FLT_MIN_EXP, fraction * vec_scale(vec_set(1), rounded));
        vec_store(row + i, weight);
        sum += weight;
    }
    return vec_reduce_sum(sum);
}

/* Each stage goes through all the rows, since a short row alone would mostly wait for its own reductions. */
void KERNEL(nd_nn_softmax)(float *rows, int64_t stride, int64_t count, int64_t length)
{
    int64_t padded = nd_padded(length, VEC_LANES);
    float figures[ND_BLOCK_ROWS];
    if (length == 0)
        return;
    for (int64_t row = 0; row < count; row++)
        figures[row] = greatest_score(rows + row * stride, length, padded);
    for (int64_t row = 0; row < count; row++)
        figures[row] = 1 / weigh_scores(rows + row * stride, padded, figures[row]);
    for (int64_t row = 0; row < count; row++, rows += stride) {
        vec factor = vec_set(figures[row]);
        for (int64_t i = 0; i < padded; i += VEC_LANES)
            vec_store(rows + i, vec_load(rows + i) * factor);
    }
}
