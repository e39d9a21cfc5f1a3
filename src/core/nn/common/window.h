/* src/core/nn/common/window.h: how a convolution or a pooling slides over a channels-last image. */
#pragma once

#include <stdint.h>

/* Index 0 is the height and 1 the width. Output position p reads the inputs at
 * p * stride - pad + i * dilation for i < size. The shape of `out` says how many positions there
 * are, and so stands for the padding at the far end and for ceil_mode. */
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
