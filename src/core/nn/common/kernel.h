/* src/core/nn/common/kernel.h: what the kernels of core/nn share. They are compiled once for each ISA, check
 * nothing, allocate nothing and run on the calling thread. Strides count elements. */
#pragma once

#include "base/util.h"
#include "core/nn/common/output.h"
#include "core/simd/functions.h"
#include "core/simd/isa.h"

/* Instrumenting every copy of an unrolled loop would take minutes, and check nothing more. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define UNROLLED _Pragma("GCC unroll 1")
#else
#define UNROLLED _Pragma("GCC unroll 32")
#endif

enum {
    PANEL_WIDTH = 2 * VEC_LANES
};

void KERNEL(nd_round)(const float *x, int64_t count, nd_quantization rounding, float *out);

/* Applies the output's activation in place to some of its rows. */
void KERNEL(nd_activate)(const nd_output *output, int64_t first_row, int64_t rows, int64_t columns);

/* An activation that only clips is applied in registers; any other in a second pass over the cache. */
typedef struct limits {
    float low, high;
} limits;

VEC_INLINE limits limits_of(const nd_activation *activation)
{
    if (activation->kind == ND_ACT_CLIP)
        return (limits){activation->alpha, activation->beta};
    return (limits){activation->kind == ND_ACT_RELU ? 0 : -INFINITY, INFINITY};
}

VEC_INLINE bool needs_second_pass(const nd_activation *activation)
{
    return activation->kind > ND_ACT_CLIP || nd_rounds(activation->before) || nd_rounds(activation->after);
}

/* Adds the addend to sums that hold the bias already, clips them, and stores up to `left` of them. */
VEC_INLINE void store_sums(const nd_output *output, limits clip, int64_t row, int64_t column, int64_t left,
                           vec sums)
{
    if (output->addend)
        sums += vec_load_up_to(output->addend + row * output->addend_stride + column, left);
    vec_store_up_to(output->data + row * output->stride + column, left,
                    vec_clamp(sums, vec_set(clip.low), vec_set(clip.high)));
}

VEC_INLINE vec load_bias(const nd_output *output, int64_t column, int64_t left)
{
    return output->bias ? vec_load_up_to(output->bias + column, left) : vec_set(0);
}
