/* src/core/nn/attention/kernels.h: the two forms of attention, and what the fused one does to rows of
 * scores, for each ISA. Private to this folder. */
#pragma once

#include "core/nn/attention/attention.h"
#include "core/simd/isa.h"

/* Rows of scores are padded to whole vectors. */
typedef struct nd_score_kernels {
    /* A score becomes factor * tanh(score). */
    void (*cap)(float *scores, int64_t count, float factor);
    void (*add)(float *scores, int64_t count, const float *terms, int64_t stride);
    /* A score becomes `fill` where its flag is not 0. */
    void (*hide)(float *scores, int64_t count, const uint8_t *flags, int64_t stride, float fill);
    /* These two take `rows` rows, `stride` apart. Row i keeps its scores from i + first to i + last, where
     * first <= last, and the others become -infinity. */
    void (*keep_band)(float *scores, int64_t count, int64_t rows, int64_t stride, int64_t first,
                      int64_t last);
    bool (*has_nan)(const float *x, int64_t count, int64_t rows, int64_t stride);
    /* Turns count >= 1 rows of length >= 1 scores into weights that give the softmax when they are multiplied
     * by their row's factor. Both have room for a multiple of 4 rows. Returns whether one of them is NaN. */
    bool (*weigh)(float *scores, int64_t stride, int64_t count, int64_t length, float *factors);
    /* Turns x[i] and x[pairs + i] by the angle i. out may be x. */
    void (*rotate)(const float *x, const float *cosines, const float *sines, int64_t pairs, float *out);
} nd_score_kernels;

ND_ISA_TABLE(nd_score_kernels, nd_score_current)

BD_MUST_USE bd_status nd_attention_fused(const nd_attention_member *members, size_t count,
                                         const nd_attention_options *options, nd_context *ctx);

/* Its checks, and its form for a device. In operands.c. */
BD_MUST_USE bd_status nd_attention_check_fused(const nd_attention_member *m, bd_error *err);
BD_MUST_USE bd_status nd_attention_submit(const nd_attention_member *members, size_t count,
                                          const nd_attention_options *options, nd_context *ctx);

BD_MUST_USE bd_status nd_attention_general(const nd_attention_member *member,
                                           const nd_attention_options *options, nd_context *ctx);
