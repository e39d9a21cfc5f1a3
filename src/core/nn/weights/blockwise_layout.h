/* src/core/nn/weights/blockwise_layout.h: blockwise weights once packed. Private to this folder. */
#pragma once

#include "core/nn/weights/format.h"

enum {
    ND_STRIP_PANELS = 2
};

/* The data of an nd_matrix in nd_format_blockwise. Its columns are cut into strips of ND_STRIP_PANELS, and
 * each array lies strip after strip, and row after row within one. A word holds a column's codes of
 * consecutive rows, the first in its low bits. */
typedef struct nd_blockwise_data {
    float levels[16];
    bool has_own_levels; /* or else they count from 0 */
    int bits;
    int64_t block_words; /* rows of words that share a scale */
    int64_t word_rows, block_count;
    uint32_t *words;
    float *scales;
    float *zero_points; /* NULL if all are the next */
    float common_zero_point;
} nd_blockwise_data;

ND_ISA_TABLE(nd_format, nd_format_blockwise)
