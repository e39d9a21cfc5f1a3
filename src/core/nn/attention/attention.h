/* src/core/nn/attention/attention.h: multi-head attention, in memory that is linear in the number of keys,
 * and rotary embeddings. */
#pragma once

#include "core/array/array.h"
#include "core/nn/attention/key_window.h"

enum {
    ND_ATTENTION_MASKS = 2
};

/* DeBERTa's disentangled attention. The distance from a key to a query chooses a row of two tables, and their
 * score gains scale * (query . keys[row] + key . queries[row]). */
typedef struct nd_relative_positions {
    const float *keys, *queries; /* [rows, heads, depth]; one of them may be NULL */
    const int32_t *rows; /* for each query - key from -reach to reach, and never falling. Further ones take
                            the nearest of these */
    int64_t reach;
} nd_relative_positions;

/* One member's arrays. The first four are views of rank 4, so that no transpose has to be made. k and v may
 * have fewer heads than q, by a whole factor: neighbouring heads of q then share one.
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
    const nd_relative_positions *relative; /* only on the host, in the fused kernel, and with no softcap */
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

/* For each of `count` members, out = softmax(scale * q k' + masks) v. The fused kernel takes float32
 * whose q and out have a dense last axis. The general form takes any floats and strides, but only
 * ND_ZERO_MASKED_ROWS, without `hidden` or `averages_masked_rows`. */
BD_MUST_USE bd_status nd_attention(const nd_attention_member *members, size_t count,
                                   const nd_attention_options *options, nd_context *ctx);

/* [batch, heads, queries, keys]. */
nd_shape nd_attention_scores_shape(const nd_attention_member *member);

/* That q, k and v, which have rank 4, fit together. */
BD_MUST_USE bd_status nd_attention_check(const nd_attention_member *member, bd_error *err);

/* Whether the fused kernel takes these q, k, v and out, which have rank 4. */
bool nd_attention_suits_kernel(const nd_attention_member *member);

/* Keeps only the first `count` of the keys and values. */
void nd_attention_keep_keys(nd_attention_member *member, int64_t count);

/* In the order in which they are computed. */
typedef enum nd_scores_stage {
    ND_SCORES_SCALED,
    ND_SCORES_CAPPED,
    ND_SCORES_MASKED,
    ND_SCORES_SOFTMAX,
} nd_scores_stage;

/* The scores of the general form as they are after `stage`. From ND_SCORES_MASKED on, `scores` may have
 * further keys, which count as hidden. */
BD_MUST_USE bd_status nd_attention_scores(const nd_attention_member *member,
                                          const nd_attention_options *options, nd_scores_stage stage,
                                          const nd_array *scores, nd_context *ctx);

/* The bytes that the general form takes as scratch, at least. */
double nd_attention_general_scratch(const nd_attention_member *member, bool has_masks);

/* Borrows [batch, positions, heads * depth], whose last axis is dense, as [batch, heads, positions, depth].
 */
nd_array nd_split_heads(const nd_array *a, int64_t heads);

/* Turns pairs of the first 2 * n elements along x's last axis by angles whose n cosines and sines
 * broadcast to them. A pair is two neighbours if `interleaved`, or else n apart. Any strides; out may be x.
 */
BD_MUST_USE bd_status nd_rotate_pairs(const nd_array *x, const nd_array *cosines, const nd_array *sines,
                                      bool interleaved, const nd_array *out, nd_context *ctx);
