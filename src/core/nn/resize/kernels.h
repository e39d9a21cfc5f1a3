/* src/core/nn/resize/kernels.h: the inner loop of interpolation, for each ISA. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "core/simd/isa.h"

/* Resamples a line of `extent` items, each of `inner` elements. Item i of the result is the sum over t of
 * weights[t, i] times item sources[t, i]. A weight of 0 takes nothing, even from a NaN. */
typedef struct nd_resampling {
    int64_t taps, count; /* the tables' shape */
    const int32_t *sources;
    const void *weights;
    int64_t extent, inner;
    bool reads_bytes;
} nd_resampling;

enum {
    ND_BYTE_WEIGHT_BITS = 22 /* after the point */
};

typedef struct nd_resize_kernels {
    /* Writes the items from `begin` to `end`, the first of them at `out`. Weights and results are float32. */
    void (*resample)(const nd_resampling *how, const void *x, int64_t begin, int64_t end, float *out);

    /* The weighted sum of `taps` dense rows of `size` bytes, in fixed point, rounded and clamped to bytes. */
    void (*weigh_bytes)(const uint8_t *rows, int64_t size, const int32_t *weights, int64_t taps,
                        uint8_t *out);
} nd_resize_kernels;

ND_ISA_TABLE(nd_resize_kernels, nd_resize_current)
