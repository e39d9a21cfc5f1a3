/* src/core/nn/bytes/kernels.h: the inner loops over bytes, for each ISA. */
#pragma once

#include "core/nn/bytes/bytes.h"
#include "core/nn/common/scan.h"
#include "core/simd/isa.h"

typedef struct nd_byte_kernels {
    void (*look_up)(const uint8_t *x, int64_t count, const uint8_t *table, uint8_t *out);
    /* Of two arrays of bytes, from element `first` on. */
    void (*combine)(const nd_byte_arithmetic *a, int64_t first, int64_t count, uint8_t *out);
    /* The factors and the shifts give the result's steps. They repeat after `period`, and are padded to whole
     * vectors of bytes. */
    void (*scale)(const nd_byte_arithmetic *a, int64_t first, int64_t count, const float *const terms[2],
                  int64_t period, uint8_t *out);
    /* Adds up rows that are few enough for 32 bits. */
    void (*sum_rows)(const uint8_t *x, int64_t rows, int64_t stride, int64_t columns, int32_t *sums);
} nd_byte_kernels;

/* A word holds `terms` neighbours along the width: four bytes, or two of 16 bits. */
enum {
    ND_FILTER_OFFSET, /* what the input's zero point adds to a sum, negated */
    ND_FILTER_FACTOR, /* this and the next are floats, and give the result's steps */
    ND_FILTER_BIAS,
    ND_FILTER_WORDS, /* line by line */
};

typedef struct nd_filter_kernels nd_filter_kernels;

struct nd_byte_filters {
    const nd_filter_kernels *kernels;
    nd_window window;
    int64_t channels, terms, words_across;
    nd_quantization input;
    nd_activation activation;
    _Alignas(64) int32_t rows[]; /* for each vector of channels, a vector for each of the above */
};

enum {
    ND_MOST_TILE_OUTPUTS = 256,
    ND_MOST_FILTER_TAPS = 1024,
};

/* Some outputs of one image. */
typedef struct nd_filter_tile {
    const uint8_t *image;
    uint8_t *out;                  /* its first */
    int64_t origin[2], covered[2]; /* of the inputs that it reads, padding included */
    int64_t size[2];
    int64_t first_channel, end_channel;
} nd_filter_tile;

struct nd_filter_kernels {
    int lanes;
    /* The scratch has a vector for each input that is covered. */
    void (*run)(const nd_byte_filters *filters, const nd_scan *scan, const nd_filter_tile *tile,
                void *scratch);
};

ND_ISA_TABLE(nd_byte_kernels, nd_bytes_current)
ND_ISA_TABLE(nd_filter_kernels, nd_filters_current)
