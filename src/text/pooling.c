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

void bd_pool_tokens(bd_pooling pooling, const float *tokens, size_t first, size_t count, size_t width,
                    float *out, size_t kept)
{
    memcpy(out, tokens + (pooling == BD_POOLING_LAST ? count - 1 : first) * width, kept * sizeof *out);
    if (pooling == BD_POOLING_FIRST || pooling == BD_POOLING_LAST)
        return;
    for (size_t i = 0; i < kept && pooling == BD_POOLING_WEIGHTED_MEAN; i++)
        out[i] *= (float)(first + 1);
    for (size_t position = first + 1; position < count; position++) {
        const float *token = tokens + position * width;
        float weight = pooling == BD_POOLING_WEIGHTED_MEAN ? (float)(position + 1) : 1;
        for (size_t i = 0; i < kept; i++)
            out[i] = pooling == BD_POOLING_MAX ? fmaxf(out[i], token[i]) : out[i] + weight * token[i];
    }
    float divisor = divisor_of(pooling, (float)first, (float)count);
    for (size_t i = 0; i < kept; i++)
        out[i] /= divisor;
}

void bd_scale_to_unit_length(float *vector, size_t size)
{
    double squares = 0;
    for (size_t i = 0; i < size; i++)
        squares += (double)vector[i] * vector[i];
    double scale = squares > 0 ? 1 / sqrt(squares) : 1;
    for (size_t i = 0; i < size; i++)
        vector[i] = (float)(vector[i] * scale);
}
