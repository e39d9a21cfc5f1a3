#include "core/nn/common/kernel.h"
#include "core/nn/norm/kernels.h"
#include "core/simd/quads.h"

enum {
    CHAINS = 4, /* independent sums, so that no addition waits for the one before */
    LONGEST_SHORT_ROW = 256,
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

VEC_INLINE void store_normal(const nd_norm_row *r, float mean, float factor, int64_t i, int64_t left)
{
    vec scale = r->scale ? vec_load_up_to(r->scale + i, left) : vec_set(1);
    vec bias = r->bias ? vec_load_up_to(r->bias + i, left) : vec_set(0);
    vec_store_up_to(r->out + i, left, vec_fma((vec_load_up_to(r->x + i, left) - mean) * factor, scale, bias));
}

static void store_row(const nd_norm_row r, float mean, float factor)
{
    int64_t i = 0;
    for (; r.scale && r.bias && r.length - i >= PANEL_WIDTH; i += PANEL_WIDTH) {
        __builtin_prefetch(r.x + r.length + i); /* the next row */
        __builtin_prefetch(r.out + r.length + i);
        store_normal(&r, mean, factor, i, VEC_LANES);
        store_normal(&r, mean, factor, i + VEC_LANES, VEC_LANES);
    }
    for (; i < r.length; i += VEC_LANES)
        store_normal(&r, mean, factor, i, r.length - i);
}

/* As mean_of for four rows, whose results are the first four lanes. */
VEC_INLINE vec means_of(const float *const rows[CHAINS], int64_t length, vec centres, bool squared)
{
    vec sums[CHAINS] = {0};
    for (int64_t i = 0; i < length; i += VEC_LANES) {
        ivec past = ~vec_first_lanes((size_t)(length - i));
        UNROLLED
        for (int row = 0; row < CHAINS; row++) {
            vec x = vec_load_up_to(rows[row] + i, length - i), d = vec_zero_where(past, x - centres[row]);
            sums[row] = squared ? vec_fma(d, d, sums[row]) : sums[row] + x;
        }
    }
    return vec_reduce_four_sums(sums) / (float)length;
}

/* A short row by itself would mostly wait for its sums, its root and its divisions. */
static void normalize_short(const nd_norm_row r, int64_t count)
{
    for (int64_t first = 0; first < count; first += CHAINS) {
        const float *rows[CHAINS];
        UNROLLED
        for (int row = 0; row < CHAINS; row++)
            rows[row] = r.x + BD_MIN(first + row, count - 1) * r.length;
        vec means = r.rms ? vec_set(0) : means_of(rows, r.length, vec_set(0), false);
        vec factors = 1 / vec_sqrt(means_of(rows, r.length, means, true) + r.epsilon);
        for (int64_t i = 0; i < r.length; i += VEC_LANES) {
            int64_t left = r.length - i;
            vec scale = r.scale ? vec_load_up_to(r.scale + i, left) : vec_set(1), results[CHAINS];
            vec bias = r.bias ? vec_load_up_to(r.bias + i, left) : vec_set(0);
            UNROLLED
            for (int row = 0; row < CHAINS; row++)
                results[row] =
                    vec_fma((vec_load_up_to(rows[row] + i, left) - means[row]) * factors[row], scale, bias);
            UNROLLED
            for (int row = 0; row < CHAINS; row++)
                vec_store_up_to(r.out + (rows[row] - r.x) + i, left, results[row]);
        }
    }
}

static void normalize(const nd_norm_row *first, int64_t count)
{
    nd_norm_row r = *first; /* a copy that the stores cannot alias */
    if (r.length <= LONGEST_SHORT_ROW) {
        normalize_short(r, count);
        return;
    }
    for (; count > 0; count--, r.x += r.length, r.out += r.length) {
        float mean = r.rms ? 0 : mean_of(r.x, r.length, 0, false);
        store_row(r, mean, 1 / sqrtf(mean_of(r.x, r.length, mean, true) + r.epsilon));
    }
}

/* The sum down some columns of x - centre, or of its square. */
VEC_INLINE vec sum_down(const float *x, int64_t rows, int64_t stride, int64_t left, vec centre, bool squared)
{
    vec sums[CHAINS] = {0};
    for (; rows >= CHAINS; rows -= CHAINS) {
        UNROLLED
        for (int chain = 0; chain < CHAINS; chain++, x += stride) {
            vec d = vec_load_up_to(x, left) - centre;
            sums[chain] = squared ? vec_fma(d, d, sums[chain]) : sums[chain] + d;
        }
    }
    for (; rows > 0; rows--, x += stride) {
        vec d = vec_load_up_to(x, left) - centre;
        sums[0] = squared ? vec_fma(d, d, sums[0]) : sums[0] + d;
    }
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

static void measure(const float *x, int64_t rows, int64_t columns, float *moments)
{
    for (int64_t c = 0; c < columns; c += VEC_LANES) {
        int64_t left = columns - c;
        vec first = vec_load_up_to(x + c, left);
        vec mean = first + sum_down(x + c, rows, columns, left, first, false) / (float)rows;
        vec_store_up_to(moments + c, left, mean);
        vec_store_up_to(moments + columns + c, left, sum_down(x + c, rows, columns, left, mean, true));
    }
}

VEC_INLINE void store_scaled(const nd_scaled_rows *r, const nd_output *output, limits clip, int64_t row,
                             int64_t c, int64_t left)
{
    vec x = vec_load_up_to(r->x + row * r->stride + c, left);
    if (r->mean)
        x -= vec_load_up_to(r->mean + c, left);
    if (r->scale)
        x = vec_fma(x, vec_load_up_to(r->scale + c, left), vec_load_up_to(output->bias + c, left));
    vec_store_up_to(output->data + row * output->stride + c, left,
                    vec_clamp(x, vec_set(clip.low), vec_set(clip.high)));
}

static void scale(const nd_scaled_rows *rows, const nd_output *given)
{
    const nd_scaled_rows r = *rows;
    const nd_output output = *given;
    const limits clip = limits_of(&output.activation);
    for (int64_t row = 0; row < r.rows; row++) {
        int64_t c = 0;
        for (; r.columns - c >= VEC_LANES; c += VEC_LANES)
            store_scaled(&r, &output, clip, row, c, VEC_LANES);
        if (c < r.columns)
            store_scaled(&r, &output, clip, row, c, r.columns - c);
    }
    if (needs_second_pass(&output.activation))
        KERNEL(nd_activate)(given, 0, r.rows, r.columns);
}

const nd_norm_kernels KERNEL(nd_norm_current) = {normalize, measure, scale};
