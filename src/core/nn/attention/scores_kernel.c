#include "core/nn/attention/kernels.h"
#include "core/nn/common/kernel.h"
#include "core/simd/quads.h"

static void cap(float *scores, int64_t count, float factor)
{
    for (int64_t i = 0; i < count; i += VEC_LANES)
        vec_store_up_to(scores + i, count - i, vec_tanh(vec_load_up_to(scores + i, count - i)) * factor);
}

static void add(float *scores, int64_t count, const float *terms, int64_t stride)
{
    int64_t i = 0;
    for (; stride == 1 && i < count; i += VEC_LANES)
        vec_store(scores + i, vec_load(scores + i) + vec_load_up_to(terms + i, count - i));
    for (; stride == 0 && i < count; i += VEC_LANES)
        vec_store(scores + i, vec_load(scores + i) + *terms);
    for (; i < count; i++)
        scores[i] += terms[i * stride];
}

static void hide(float *scores, int64_t count, const uint8_t *flags, int64_t stride, float fill)
{
    int64_t i = 0;
    while (stride == 1 && count >= VEC_LANES && i < count) {
        i = BD_MIN(i, count - VEC_LANES); /* the last vector overlaps the one before */
        vec_store(scores + i,
                  vec_select(ivec_load_bytes(flags + i) != 0, vec_set(fill), vec_load(scores + i)));
        i += VEC_LANES;
    }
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

/* Also puts -infinity after the rows' ends. A NaN may be missed here, but it reaches the sum. */
VEC_INLINE quad greatest_scores(float *rows, int64_t stride, int64_t length)
{
    int64_t last = nd_padded(length, VEC_LANES) - VEC_LANES;
    ivec inside = vec_first_lanes((size_t)(length - last));
    vec greatest[4];
    UNROLLED
    for (int r = 0; r < 4; r++) {
        greatest[r] = vec_select(inside, vec_load(rows + r * stride + last), vec_set(-INFINITY));
        vec_store(rows + r * stride + last, greatest[r]);
    }
    for (int64_t i = 0; i < last; i += VEC_LANES) {
        UNROLLED
        for (int r = 0; r < 4; r++)
            greatest[r] = vec_max(greatest[r], vec_load(rows + r * stride + i));
    }
    return vec_first_quad(vec_reduce_four_maxima(greatest));
}

/* 2 exp(x) for x <= 0, or 0 from about -87.7 down: doubled, it is never subnormal. Only small results lose
 * digits to the plain change of base, and beside the greatest those do not count. */
VEC_INLINE vec weight_of(vec x)
{
    const float rounder = VEC_ROUNDER + 127; /* so that the sum's low bits are a float's exponent */
    x = vec_max(vec_set(-88), x);
    vec rounded = vec_fma(x, vec_set((float)M_LOG2E), vec_set(rounder));
    vec rest = vec_fma(x, vec_set((float)M_LOG2E), rounder - rounded);
    static const float terms[] = {0.0193430409F, 0.111014672F, 0.480444848F, 1.38629401F, 2};
    vec power = vec_set(0.00265294988F);
    UNROLLED
    for (size_t i = 0; i < BD_COUNT(terms); i++)
        power = vec_fma(power, rest, vec_set(terms[i]));
    return power * (vec)((uvec)rounded << 23);
}

/* Turns the scores into weights, and sums them. */
VEC_INLINE quad weigh_scores(float *rows, int64_t stride, int64_t length, const float greatest[4])
{
    vec sums[4] = {0};
    for (int64_t i = 0; i < length; i += VEC_LANES) {
        vec weights[4];
        UNROLLED
        for (int r = 0; r < 4; r++)
            weights[r] = vec_load(rows + r * stride + i) - greatest[r];
        UNROLLED
        for (int r = 0; r < 4; r++) {
            weights[r] = weight_of(weights[r]);
            vec_store(rows + r * stride + i, weights[r]);
            sums[r] += weights[r];
        }
    }
    return vec_first_quad(vec_reduce_four_sums(sums));
}

/* Short rows go through each stage together, since they would mostly wait for their own reductions. Long ones
 * take the second while they are still in the cache. */
static bool weigh(float *scores, int64_t stride, int64_t count, int64_t length, float *factors)
{
    int64_t together = length > 128 ? 4 : count;
    quad total = {0};
    for (int64_t row = count; row % 4; row++)
        for (int64_t i = 0; i < length; i += VEC_LANES)
            vec_store(scores + row * stride + i, vec_set(0));
    for (int64_t first = 0; first < count; first += together) {
        for (int64_t row = first; row < first + together; row += 4)
            *(quad *)(factors + row) = greatest_scores(scores + row * stride, stride, length);
        for (int64_t row = first; row < first + together; row += 4) {
            quad sums = weigh_scores(scores + row * stride, stride, length, factors + row);
            *(quad *)(factors + row) = 1 / sums;
            total += sums;
        }
    }
    return isnan((total[0] + total[1]) + (total[2] + total[3]));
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

const nd_score_kernels KERNEL(nd_score_current) = {cap, add, hide, keep_band, has_nan, weigh, rotate};
