/* src/core/nn/conv/winograd_kernel.h: what the transforms of Winograd's F(4x4, 3x3) share. It evaluates
 * polynomials at 0, A, -A, B, -B and infinity. These A and B round several times less than the usual 1 and 2,
 * at the same cost. */
#pragma once

#include "core/nn/common/kernel.h"
#include "core/nn/conv/kernels.h"

#define A 0.625F
#define B 1.5F

enum {
    TAPS = 3,
    OUTPUTS = ND_WINOGRAD_TILE,
    SIDE = OUTPUTS + TAPS - 1,
};

VEC_INLINE vec scaled_add(float factor, vec x, vec y)
{
    return vec_fma(vec_set(factor), x, y);
}
