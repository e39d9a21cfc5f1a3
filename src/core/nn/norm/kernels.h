/* src/core/nn/norm/kernels.h: the inner loops of the norms, for each ISA. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "core/nn/common/output.h"
#include "core/simd/isa.h"

/* One row to normalise. The optional parts are as in nd_norm. */
typedef struct nd_norm_row {
    int64_t length;
    float epsilon;
    bool rms;
    const float *x, *scale, *bias;
    float *out;
} nd_norm_row;

/* Rows that become (x - mean) * scale, with a mean and a scale for each column. */
typedef struct nd_scaled_rows {
    const float *x;
    int64_t rows, columns, stride;
    const float *mean, *scale; /* either may be NULL */
} nd_scaled_rows;

typedef struct nd_norm_kernels {
    /* `count` rows that follow one another. */
    void (*normalize)(const nd_norm_row *first, int64_t count);
    /* Gives each column's mean, and then each one's sum of squares about that. */
    void (*measure)(const float *x, int64_t rows, int64_t columns, float *moments);
    /* The output has a bias if there is a scale, and no addend. It may be x. */
    void (*scale)(const nd_scaled_rows *rows, const nd_output *output);
} nd_norm_kernels;

ND_ISA_TABLE(nd_norm_kernels, nd_norm_current)
