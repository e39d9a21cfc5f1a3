/* src/core/nn/attention.h: fused multi-head attention, in memory that is linear in the number of keys. See
 * epilogue.h for the rules. */
#pragma once

#include "core/array/array.h"
#include "core/nn/key_window.h"

enum {
    ND_ATTENTION_MASKS = 2
};

/* One member's arrays. The first four are views of rank 4, so that no transpose has to be made: k and v may
 * have any strides, and q and out any but for their last axis, which is dense. k and v may have fewer heads
 * than q, by a whole factor: neighbouring heads of q then share one.
 *
 * The rest may each be all zeros, for none. A key that `window` or `key_counts` hides from a query has no
 * part in its result, even if it or its value is NaN or infinite. A query that they leave no key gives zeros.
 */
typedef struct nd_attention_member {
    nd_array q;   /* [batch, heads, queries, depth] */
    nd_array k;   /* [batch, heads, keys, depth] */
    nd_array v;   /* [batch, heads, keys, value depth] */
    nd_array out; /* [batch, heads, queries, value depth]; overlaps none of the others */
    /* These have any rank and strides, and broadcast to [batch, heads, queries, keys]. */
    nd_array masks[ND_ATTENTION_MASKS]; /* added to the scores, in this order; may hold -infinity */
    nd_array hidden;                    /* bools: where true, the score then becomes the options' `fill` */
    nd_key_window window;
    nd_array
        key_counts; /* ND_I64 [batch]: an example has only so many keys, and its window moves by as many */
} nd_attention_member;

/* Which of the softmax's rows of NaN become 0. */
typedef enum nd_zeroed_rows {
    ND_ZERO_NO_ROWS,
    ND_ZERO_MASKED_ROWS, /* those whose scores, or whose masks' terms, are all -infinity */
    ND_ZERO_NAN_ROWS,    /* also those with a score of NaN or infinity */
} nd_zeroed_rows;

typedef struct nd_attention_options {
    float scale;
    nd_zeroed_rows zeroed;
    float softcap; /* if above 0, a score becomes softcap * tanh(score / softcap) before the masks */
    float fill;
    /* A query that sees no score above `fill` gives the mean of all the values, hidden or not, whatever
     * `zeroed` says. A window then acts as a mask that adds `fill`, if that is so low that it swamps any
     * score. */
    bool averages_masked_rows;
} nd_attention_options;

/* For each of `count` members, out = softmax(scale * q k' + masks) v. */
BD_MUST_USE bd_status nd_attention(const nd_attention_member *members, size_t count,
                                   const nd_attention_options *options, bd_error *err);
