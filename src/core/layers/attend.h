/* src/core/layers/attend.h: attention and its masks. See borrow.h for the rules. */
#pragma once

#include "core/layers/borrow.h"
#include "core/nn/attention.h"

/* [batch, heads, queries, keys]. */
nd_shape nd_attention_scores(const nd_attention_member *member);

/* That q, k and v, which have rank 4, fit together. */
BD_MUST_USE bd_status nd_attention_check(const nd_attention_member *member, bd_error *err);

/* Whether nd_attention takes these q, k, v and out, which have rank 4. */
bool nd_attention_suits_kernel(const nd_attention_member *member);

/* Adds `term` to *mask, with broadcasting. A bool term counts as 0 where it is true and as -infinity
 * elsewhere. *mask starts as no array, may borrow from the term, and is the caller's to release. */
BD_MUST_USE bd_status nd_mask_add(nd_array *mask, const nd_array *term, nd_dtype dtype, bd_error *err);

/* Adds a term that is 0 where the bools `allowed` are true, and `penalty` elsewhere. */
BD_MUST_USE bd_status nd_mask_restrict(nd_array *mask, const nd_array *allowed, double penalty,
                                       nd_dtype dtype, bd_error *err);

/* Puts `value` in place of a float32 mask's terms wherever the bools `hidden` are true. */
BD_MUST_USE bd_status nd_mask_fill(nd_array *mask, const nd_array *hidden, float value, bd_error *err);

/* Which keys a query may see: those in its example's range that are also within its window. */
typedef struct nd_key_limits {
    const nd_array *starts, *ends; /* NULL, or ND_I32 or ND_I64 with an entry for each example */
    int64_t left, right;           /* the window around the query's own key; negative for no limit */
    int64_t offset; /* query i's own key is i + offset, plus the example's end if there is one */
    double penalty;
} nd_key_limits;

/* Adds the term that enforces them, unless they limit nothing. */
BD_MUST_USE bd_status nd_mask_limit(nd_array *mask, const nd_key_limits *limits,
                                    const nd_attention_member *member, bd_error *err);

/* In the order in which they are computed. */
typedef enum nd_scores_stage {
    ND_SCORES_SCALED,
    ND_SCORES_CAPPED,
    ND_SCORES_MASKED,
    ND_SCORES_SOFTMAX,
} nd_scores_stage;

typedef struct nd_attend_options {
    float scale;
    float softcap;          /* if above 0, scores become softcap * tanh(score / softcap) */
    const nd_array *scores; /* NULL, or gets them as they are after `stage` */
    nd_scores_stage stage;
} nd_attend_options;

/* nd_attention for any float type and strides. A query whose keys are all masked gives zeros. */
BD_MUST_USE bd_status nd_attend(const nd_attention_member *member, const nd_attend_options *options,
                                bd_error *err);

/* On a device only: nd_attention for a member that suits the kernel, with `fill` in place of its scores
 * wherever the bools `hidden`, which broadcast to them, are true. */
BD_MUST_USE bd_status nd_attend_hiding(const nd_attention_member *member, const nd_attention_options *options,
                                       const nd_array *hidden, float fill, bd_error *err);

/* Borrows [batch, positions, heads * depth], whose last axis is dense, as [batch, heads, positions, depth].
 */
nd_array nd_split_heads(const nd_array *a, int64_t heads);

/* Turns pairs of the first 2 * n elements along x's last axis by angles whose n cosines and sines
 * broadcast to them. A pair is two neighbours if `interleaved`, or else n apart. Any strides. */
BD_MUST_USE bd_status nd_rotate_pairs(const nd_array *x, const nd_array *cosines, const nd_array *sines,
                                      bool interleaved, const nd_array *out, bd_error *err);
