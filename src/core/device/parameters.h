/* src/core/device/parameters.h: the parameters of core/nn, which the CPU's kernels and a device's share. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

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

/* How a convolution or a pooling slides over an image. Index 0 is the height and 1 the width. Output position
 * p reads the inputs at p * stride - pad + i * dilation for i < size. The shape of `out` says how many
 * positions there are, and so stands for the padding at the far end and for ceil_mode. */
typedef struct nd_window {
    int64_t size[2];
    int64_t stride[2];
    int64_t dilation[2];
} nd_window;

/* In ONNX's order. None is negative. */
typedef struct nd_pads {
    int64_t before[2]; /* top, left */
    int64_t after[2];  /* bottom, right; only an average that counts the padding reads these */
} nd_pads;

typedef enum nd_pool_kind {
    ND_POOL_MAX,            /* NaN if the window holds one */
    ND_POOL_AVERAGE,        /* of the elements inside the image */
    ND_POOL_AVERAGE_PADDED, /* the padding counts too, but not what lies beyond it */
} nd_pool_kind;

/* Query i sees the keys from i + first to i + last, where first <= last. All zeros lets it see every key. */
typedef struct nd_key_window {
    bool is_set;
    int64_t first, last;
} nd_key_window;
