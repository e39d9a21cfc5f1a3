/* src/core/layers/attend.h: attention, and rotary embeddings. See borrow.h for the rules. */
#pragma once

#include "core/layers/borrow.h"
#include "core/nn/attention.h"

/* [batch, heads, queries, keys]. */
nd_shape nd_attention_scores(const nd_attention_member *member);

/* That q, k and v, which have rank 4, fit together. */
BD_MUST_USE bd_status nd_attention_check(const nd_attention_member *member, bd_error *err);

/* Whether nd_attention takes these q, k, v and out, which have rank 4. */
bool nd_attention_suits_kernel(const nd_attention_member *member);

/* Keeps only the first `count` of the keys and values. */
void nd_attention_keep_keys(nd_attention_member *member, int64_t count);

typedef struct nd_attend_options {
    float scale, softcap; /* as in nd_attention_options */
} nd_attend_options;

/* nd_attention with ND_ZERO_MASKED_ROWS, for any float type and strides, and a member without `hidden`. */
BD_MUST_USE bd_status nd_attend(const nd_attention_member *member, const nd_attend_options *options,
                                bd_error *err);

/* In the order in which they are computed. */
typedef enum nd_scores_stage {
    ND_SCORES_SCALED,
    ND_SCORES_CAPPED,
    ND_SCORES_MASKED,
    ND_SCORES_SOFTMAX,
} nd_scores_stage;

/* The scores of nd_attend as they are after `stage`. From ND_SCORES_MASKED on, `scores` may have further
 * keys, which count as hidden. */
BD_MUST_USE bd_status nd_attend_scores(const nd_attention_member *member, const nd_attend_options *options,
                                       nd_scores_stage stage, const nd_array *scores, bd_error *err);

/* Borrows [batch, positions, heads * depth], whose last axis is dense, as [batch, heads, positions, depth].
 */
nd_array nd_split_heads(const nd_array *a, int64_t heads);

/* Turns pairs of the first 2 * n elements along x's last axis by angles whose n cosines and sines
 * broadcast to them. A pair is two neighbours if `interleaved`, or else n apart. Any strides. */
BD_MUST_USE bd_status nd_rotate_pairs(const nd_array *x, const nd_array *cosines, const nd_array *sines,
                                      bool interleaved, const nd_array *out, bd_error *err);
