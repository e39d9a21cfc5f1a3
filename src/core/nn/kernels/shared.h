/* src/core/nn/kernels/shared.h: one ISA's kernels, as kernels.h describes them, and their epilogue. */
#pragma once

#include "core/nn/kernels.h"
#include "core/simd/functions.h"

/* Instrumenting every copy of an unrolled loop would take minutes, and check nothing more. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define UNROLLED _Pragma("GCC unroll 1")
#else
#define UNROLLED _Pragma("GCC unroll 32")
#endif

enum {
    PANEL_WIDTH = 2 * VEC_LANES
};

void KERNEL(nd_nn_pack)(const nd_matrix *matrix, int64_t first_row, int64_t count, nd_strided source,
                        float factor);
void KERNEL(nd_nn_multiply)(const nd_block *block);
void KERNEL(nd_nn_narrow_matrix)(const nd_matrix *floats, const nd_matrix *halves);
void KERNEL(nd_nn_narrow_row)(const float *x, const nd_runs *runs, int64_t depth, void *out);
void KERNEL(nd_nn_winograd_weights)(const float *taps, int64_t size, float *points);
nd_direct_outputs KERNEL(nd_nn_winograd_input)(const nd_scan *scan, int64_t tile, nd_points points);
void KERNEL(nd_nn_winograd_output)(const nd_scan *scan, int64_t tile, nd_points points,
                                   const float *const *direct_sums);
void KERNEL(nd_nn_depthwise)(const nd_scan *scan, int64_t line, int64_t count, const float *weights);
void KERNEL(nd_nn_pool)(const nd_scan *scan, int64_t line, nd_pooling kind, float *scratch);
void KERNEL(nd_nn_max_pool_bytes)(const nd_scan *scan, int64_t line, const uint8_t *x, uint8_t *out);
void KERNEL(nd_nn_normalize)(const nd_norm_row *row);
void KERNEL(nd_nn_softmax)(float *rows, int64_t stride, int64_t count, int64_t length);
void KERNEL(nd_nn_range)(const float *x, int64_t count, float *least, float *greatest);
void KERNEL(nd_nn_quantize)(const float *x, int64_t count, nd_quantization quantization, nd_dtype dtype,
                            void *out);
void KERNEL(nd_nn_round)(const float *x, int64_t count, nd_quantization rounding, float *out);
void KERNEL(nd_nn_make_row)(const void *x, nd_dtype dtype, int64_t count, nd_quantization quantization,
                            nd_element element, void *out);
int32_t KERNEL(nd_nn_row_total)(const void *row, int64_t count, int32_t zero_point, nd_element element);
void KERNEL(nd_nn_finish_sums)(const nd_sums *sums, const nd_output *output);

/* Applies the output's activation in place to some of its rows. */
void KERNEL(nd_nn_activate)(const nd_output *output, int64_t first_row, int64_t rows, int64_t columns);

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
