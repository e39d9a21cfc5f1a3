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

static void fill(float *scores, int64_t count, float value)
{
    for (int64_t i = 0; i < count; i += VEC_LANES)
        vec_store_up_to(scores + i, count - i, vec_set(value));
}

static bool has_nan(const float *x, int64_t count)
{
    ivec found = ivec_set(0);
    for (int64_t i = 0; i < count; i += VEC_LANES)
        found |= vec_is_nan(vec_load_up_to(x + i, count - i));
    return vec_any(found);
}

const nd_score_kernels KERNEL(nd_score_current) = {cap, add, hide, fill, has_nan};
