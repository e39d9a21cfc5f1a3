/* src/core/nn/norm/kernels.h: the inner loop of layer norm, for each ISA. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "core/simd/isa.h"

/* One row to normalise. The optional parts are as in nd_norm. */
typedef struct nd_norm_row {
    int64_t length;
    float epsilon;
    bool rms;
    const float *x, *scale, *bias;
    float *out;
} nd_norm_row;

typedef struct nd_norm_kernels {
    void (*normalize)(const nd_norm_row *row);
} nd_norm_kernels;

ND_ISA_TABLE(nd_norm_kernels, nd_norm_current)
