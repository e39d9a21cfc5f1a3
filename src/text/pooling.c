#include "text/pooling.h"

#include <math.h>
#include <string.h>

static float divisor_of(bd_pooling pooling, float first, float count)
{
    switch (pooling) {
    case BD_POOLING_MEAN:
        return count - first;
    case BD_POOLING_ROOT_MEAN:
        return sqrtf(count - first);
    case BD_POOLING_WEIGHTED_MEAN:
        return (count - first) * (count + first + 1) / 2;
    default:
        return 1;
    }
}

/* Unlike fmaxf, it keeps a NaN. */
static float larger(float a, float b)
{
    return a > b || isnan(a) ? a : b;
}

static void pool_largest(const float *restrict tokens, size_t count, size_t width, float *restrict out,
                         size_t kept)
{
    memcpy(out, tokens, kept * sizeof *out);
    for (size_t position = 1; position < count; position++)
        for (size_t i = 0; i < kept; i++)
            out[i] = larger(out[i], tokens[position * width + i]);
}

void bd_pool_tokens(bd_pooling pooling, const float *tokens, size_t first, size_t count, size_t width,
                    float *out, size_t kept)
{
    if (pooling == BD_POOLING_MAX) {
        pool_largest(tokens + first * width, count - first, width, out, kept);
        return;
    }
    memcpy(out, tokens + (pooling == BD_POOLING_LAST ? count - 1 : first) * width, kept * sizeof *out);
    if (pooling == BD_POOLING_FIRST || pooling == BD_POOLING_LAST)
        return;
    for (size_t i = 0; i < kept && pooling == BD_POOLING_WEIGHTED_MEAN; i++)
        out[i] *= (float)(first + 1);
    for (size_t position = first + 1; position < count; position++) {
        const float *token = tokens + position * width;
        float weight = pooling == BD_POOLING_WEIGHTED_MEAN ? (float)(position + 1) : 1;
        for (size_t i = 0; i < kept; i++)
            out[i] += weight * token[i];
    }
    float divisor = divisor_of(pooling, (float)first, (float)count);
    for (size_t i = 0; i < kept; i++)
        out[i] /= divisor;
}

static float splade_weight(bd_splade splade, float logit)
{
    if (logit <= 0)
        return 0;
    return splade.logs_twice ? log1pf(log1pf(logit)) : log1pf(logit);
}

void bd_pool_splade(bd_splade splade, const float *logits, size_t count, size_t width, float *out)
{
    /* A weight rises with its logit, so only the largest logit needs one. */
    pool_largest(logits, splade.sums ? 1 : count, width, out, width);
    for (size_t i = 0; i < width; i++)
        out[i] = splade_weight(splade, out[i]);
    for (size_t position = 1; position < count && splade.sums; position++)
        for (size_t i = 0; i < width; i++)
            out[i] += splade_weight(splade, logits[position * width + i]);
}

double bd_unit_scale(const float *vector, size_t size)
{
    double squares = 0;
    for (size_t i = 0; i < size; i++)
        squares += (double)vector[i] * vector[i];
    return squares == 0 ? 1 : 1 / sqrt(squares);
}

void bd_scale_to_unit_length(float *vector, size_t size)
{
    double scale = bd_unit_scale(vector, size);
    for (size_t i = 0; i < size; i++)
        vector[i] = (float)(vector[i] * scale);
}
