/* src/core/ml/scores.h: from a classical model's raw scores to probabilities and winners.
 * `scores` is [rows, columns] of ND_F32, or ND_F64 where that is said; dense, and changed in place. */
#pragma once

#include "core/array/array.h"

typedef enum nd_score_transform {
    ND_SCORES_NONE,
    ND_SCORES_SOFTMAX,
    ND_SCORES_LOGISTIC,
    ND_SCORES_SOFTMAX_ZERO, /* a softmax over the scores that are not 0 */
    ND_SCORES_PROBIT,
} nd_score_transform;

/* Takes ND_F64 too. */
BD_MUST_USE bd_status nd_scores_transform(nd_score_transform transform, const nd_array *scores,
                                          nd_context *ctx);

/* Each row's first highest column. NaN never overtakes, and is never overtaken. */
void nd_scores_best(const nd_array *scores, int64_t *best);

/* Spreads one score for each row, packed at the start of `scores`, over its two columns: s becomes
 * (whole - s, s). `whole` is 1 for a probability and 0 for a margin. */
void nd_scores_spread(const nd_array *scores, float whole);

typedef enum nd_row_norm {
    ND_ROW_MAX, /* the highest value, which may be negative */
    ND_ROW_L1,
    ND_ROW_L2,
} nd_row_norm;

/* Divides each row by its norm, unless that is 0. */
void nd_scores_normalize(nd_row_norm norm, const nd_array *scores);
