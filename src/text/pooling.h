/* src/text/pooling.h: from the vectors of a text's tokens to one for the text. A NaN that goes in comes out.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Those of sentence-transformers, in the order in which it joins them. */
typedef enum bd_pooling {
    BD_POOLING_FIRST,
    BD_POOLING_MAX,
    BD_POOLING_MEAN,
    BD_POOLING_ROOT_MEAN,     /* the sum, over the square root of the count */
    BD_POOLING_WEIGHTED_MEAN, /* each token weighs as much as its position, from 1 */
    BD_POOLING_LAST,
    BD_POOLING_COUNT,
} bd_pooling;

/* `tokens` is [count, width]. Pools the first `kept` columns of its rows from `first` on; first < count. */
void bd_pool_tokens(bd_pooling pooling, const float *tokens, size_t first, size_t count, size_t width,
                    float *out, size_t kept);

/* SPLADE weighs each word of the vocabulary by log(1 + max(logit, 0)), and keeps its largest weight. */
typedef struct bd_splade {
    bool sums;       /* the weights, in place of that */
    bool logs_twice; /* log(1 + that) */
} bd_splade;

/* `logits` is [count, width], with a count of at least 1. */
void bd_pool_splade(bd_splade splade, const float *logits, size_t count, size_t width, float *out);

/* The factor that gives it length 1, and its use. A vector of zeros stays as it is. */
double bd_unit_scale(const float *vector, size_t size);
void bd_scale_to_unit_length(float *vector, size_t size);
