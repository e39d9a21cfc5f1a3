/* src/core/nn/attention.h: fused multi-head attention. See epilogue.h for the rules. */
#pragma once

#include "core/array.h"

/* One member's arrays. All are views of rank 4, so that no transpose has to be made: k, v and the
 * mask may have any strides, and q and out any but for their last axis, which is dense. k and v may
 * have fewer heads than q, by a whole factor: neighbouring heads of q then share one. */
typedef struct nd_attention_member {
    nd_array q;    /* [batch, heads, queries, depth] */
    nd_array k;    /* [batch, heads, keys, depth] */
    nd_array v;    /* [batch, heads, keys, value depth] */
    nd_array mask; /* all zeros for none; else any rank that broadcasts to [batch, heads, queries, keys] */
    nd_array out;  /* [batch, heads, queries, value depth]; overlaps none of the others */
} nd_attention_member;

/* Which of the softmax's rows of NaN become 0. */
typedef enum nd_zeroed_rows {
    ND_ZERO_NO_ROWS,
    ND_ZERO_MASKED_ROWS, /* those whose scores are all -infinity */
    ND_ZERO_NAN_ROWS,    /* also those with a score of NaN or infinity */
} nd_zeroed_rows;

typedef struct nd_attention_options {
    float scale;
    nd_zeroed_rows zeroed;
} nd_attention_options;

/* For each of `count` members, out = softmax(scale * q k' + mask) v. The mask may hold -infinity. */
BD_MUST_USE bd_status nd_attention(const nd_attention_member *members, size_t count,
                                   const nd_attention_options *options, bd_error *err);
