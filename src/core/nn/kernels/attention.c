#include "base/util.h"
#include "core/nn/attention_kernels.h"
#include "core/simd/functions.h"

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

const nd_score_kernels KERNEL(nd_score_current) = {cap, add, hide, keep_band, has_nan};
