/* src/core/nn/rnn/state_kernels.h: linear attention's inner loops, for each ISA. Private to core/nn. */
#pragma once

#include <stdint.h>

#include "core/simd/isa.h"

/* One head's state, and what a token does to it. */
typedef struct nd_state_update {
    float *state;
    int64_t rows, columns;
    const float *key, *value;
    const float *factors; /* of the rows, `factor_step` apart */
    int64_t factor_step;
    const float *rate; /* NULL to add the value as it is */
} nd_state_update;

typedef struct nd_state_kernels {
    void (*update)(const nd_state_update *update);
    void (*read)(const nd_state_update *update, const float *query, float scale, float *out);
} nd_state_kernels;

ND_ISA_TABLE(nd_state_kernels, nd_state_current)
