/* src/core/nn/rnn/linear_attention.h: attention as a recurrence, whose state is a matrix for each head. */
#pragma once

#include "core/array/context.h"

/* All float32. Each of the first three is [batch, tokens, heads * depth]. The state's heads are a multiple of
 * the keys', and those of the result are a multiple of the state's and the queries'. */
typedef struct nd_linear_attention {
    const nd_array *queries, *keys, *values;
    const nd_array *past; /* NULL for zeros, or the state to begin with */
    const nd_array
        *decay; /* NULL, or logarithms [batch, tokens, state heads], or for each row of each state */
    const nd_array *rates; /* NULL, or those of the delta rule: [batch, tokens, state heads or 1] */
    float scale;
    const nd_array *state;   /* gets the last state, [batch, state heads, key depth, value depth] */
    const nd_array *history; /* NULL, or gets the state after each token, with the tokens second */
} nd_linear_attention;

/* out is [batch, tokens, heads * value depth]. Neither depth is 0. */
BD_MUST_USE bd_status nd_linear_attend(const nd_linear_attention *attention, const nd_array *out,
                                       nd_context *ctx);
