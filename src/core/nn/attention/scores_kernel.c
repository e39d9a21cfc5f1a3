#include "core/nn/attention/kernels.h"
#include "core/nn/common/kernel.h"
#include "core/nn/weights/format.h"

static void cap(float *scores, int64_t count, float factor)
{
    for (int64_t i = 0; i < count; i += VEC_LANES)
        vec_store_up_to(scores + i, count - i, vec_tanh(vec_load_up_to(scores + i, count - i)) * factor);
}

static void add(float *scores, int64_t count, const float *terms, int64_t stride)
{
    int64_t i = 0;
    for (; stride == 1 && count - i >= VEC_LANES; i += VEC_LANES)
        vec_store(scores + i, vec_load(scores + i) + vec_load(terms + i));
    for (; stride == 0 && count - i >= VEC_LANES; i += VEC_LANES)
        vec_store(scores + i, vec_load(scores + i) + *terms);
    for (; i < count; i++)
        scores[i] += terms[i * stride];
}

static void hide(float *scores, int64_t count, const uint8_t *flags, int64_t stride, float fill)
{
    int64_t i = 0;
    for (; stride == 1 && count - i >= VEC_LANES; i += VEC_LANES)
        vec_store(scores + i,
                  vec_select(ivec_load_bytes(flags + i) != 0, vec_set(fill), vec_load(scores + i)));
    for (; i < count; i++)
        if (flags[i * stride])
            scores[i] = fill;
}

VEC_INLINE void close_keys(float *scores, int64_t begin, int64_t end)
{
    for (int64_t i = begin; i < end; i += VEC_LANES)
        vec_store_up_to(scores + i, end - i, vec_set(-INFINITY));
}

static void keep_band(float *scores, int64_t count, int64_t rows, int64_t stride, int64_t first, int64_t last)
{
    for (int64_t row = 0; row < rows; row++) {
        close_keys(scores + row * stride, 0, BD_MIN(row + first, count));
        close_keys(scores + row * stride, BD_MAX(row + last + 1, 0), count);
    }
}

static bool has_nan(const float *x, int64_t count, int64_t rows, int64_t stride)
{
    ivec found = ivec_set(0);
    for (int64_t row = 0; row < rows; row++)
        for (int64_t i = 0; i < count; i += VEC_LANES)
            found |= vec_is_nan(vec_load_up_to(x + row * stride + i, count - i));
    return vec_any(found);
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
static void softmax(float *rows, int64_t stride, int64_t count, int64_t length)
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

static void rotate(const float *x, const float *cosines, const float *sines, int64_t pairs, float *out)
{
    for (int64_t i = 0; i < pairs; i += VEC_LANES) {
        int64_t left = pairs - i;
        vec first = vec_load_up_to(x + i, left), second = vec_load_up_to(x + pairs + i, left);
        vec cosine = vec_load_up_to(cosines + i, left), sine = vec_load_up_to(sines + i, left);
        vec_store_up_to(out + i, left, first * cosine - second * sine);
        vec_store_up_to(out + pairs + i, left, second * cosine + first * sine);
    }
}

const nd_score_kernels KERNEL(nd_score_current) = {cap, add, hide, keep_band, has_nan, softmax, rotate};
