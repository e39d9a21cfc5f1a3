/* src/core/nn/common/epilogue.h: what a product or a convolution does to its sums before they leave the
 * cache.
 *
 * The rules of core/nn: arrays are dense and in c order, and the caller provides `out`. Every function is
 * safe from any thread. An output's bits depend neither on the other rows or images of the call nor on the
 * number of threads. The tuned kernels take float32, share big jobs with idle workers, and give BD_INVALID
 * for wrong shapes. The general forms are composed from core/ops; their caller has checked the shapes, and
 * their outputs overlap no input. */
#pragma once

#include "core/array/array.h"

typedef enum nd_activation_kind {
    ND_ACT_NONE,
    ND_ACT_RELU,
    ND_ACT_CLIP,       /* to [alpha, beta] */
    ND_ACT_LEAKY_RELU, /* alpha * x below 0 */
    ND_ACT_GELU,
    ND_ACT_GELU_TANH,
    ND_ACT_SIGMOID,
    ND_ACT_TANH,
    ND_ACT_SWISH,        /* x * sigmoid(alpha * x); SiLU has alpha 1 */
    ND_ACT_HARD_SIGMOID, /* alpha * x + beta, clipped to [0, 1] */
    ND_ACT_HARD_SWISH,   /* x times that; ONNX's HardSwish has alpha 1/6 and beta 0.5 */
} nd_activation_kind;

/* A real value is scale * (its integer - zero_point). */
typedef struct nd_quantization {
    float scale;
    int32_t zero_point; /* in the range of the integers' type */
} nd_quantization;

static inline bool nd_rounds(nd_quantization rounding)
{
    return rounding.scale != 0;
}

typedef struct nd_activation {
    nd_activation_kind kind;
    float alpha, beta;
    /* On the CPU only: roundings, each to the nearest real value of an unsigned byte, or none for a scale of
     * 0. ND_ACT_RELU and ND_ACT_CLIP take none before them. */
    nd_quantization before, after;
} nd_activation;

/* out = activation(sums + bias + residual). All zeros does nothing. */
typedef struct nd_epilogue {
    const nd_array *bias;     /* NULL, or one element for each index of out's last axis */
    const nd_array *residual; /* NULL, or as many elements as out. It may be out itself */
    nd_activation activation;
} nd_epilogue;
