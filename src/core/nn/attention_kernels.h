/* src/core/nn/attention_kernels.h: what attention does to a row of scores before the softmax, for each ISA.
 * The rules are those of kernels.h. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "core/simd/isa.h"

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
} nd_score_kernels;

ND_ISA_TABLE(nd_score_kernels, nd_score_current)
