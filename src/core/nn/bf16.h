/* src/core/nn/bf16.h: products whose operands are rounded to bfloat16, and whose sums stay float32. */
#pragma once

#include "core/nn/kernels.h"

/* Whether weights that are packed from now on may be rounded. Call it before any work starts. */
void nd_bf16_allow(bool is_allowed);

/* Whether they are: it is allowed, and the current instruction set has the instructions on this CPU. */
bool nd_bf16_is_used(void);

/* Replaces a matrix of floats from nd_weights_alloc with one of ND_BF16X2, if those are used and are
 * faster for its shape. On failure it is unchanged. */
BD_MUST_USE bd_status nd_bf16_narrow(const nd_nn_kernels *kernels, nd_matrix *matrix, bd_error *err);
