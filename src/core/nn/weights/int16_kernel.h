/* src/core/nn/weights/int16_kernel.h: what the files of the 16-bit fixed-point format share.
 *
 * A sum is cut into spans of SPAN terms. In each, the row and the column are scaled so that the product of
 * their lengths is below 2^31. By Cauchy and Schwarz their dot product then fits an int32_t, so it is exact.
 * The spans' sums are scaled back and added as floats, in order.
 *
 * A row of the weights is stored divided by its mean magnitude, and the input that meets it is multiplied by
 * that. What is rounded is thus an input's effect on the sums, whatever its unit.
 *
 * Of a span of n terms, word i holds term i and term i + words_for(n), or 0 past its end. */
#pragma once

#include "core/nn/common/kernel.h"
#include "core/nn/weights/format.h"
#include "core/simd/pairs.h"

enum {
    SPAN = 64,
    SPAN_WORDS = SPAN / 2,
    STEPS = 4,                           /* words in a round of the inner loop */
    PASS_SPANS = VEC_LANES < 16 ? 6 : 2, /* that a tile takes at a time */
    PASS_WORDS = PASS_SPANS * SPAN_WORDS,
    LENGTH = 46300,            /* the most of either. Rounding adds up to sqrt(SPAN) / 2 */
    REMAINDER_STEPS = 1 << 15, /* in one step of a rounded weight */
    STRIP_VECTORS = VEC_REGISTERS / 8,
    STRIP = STRIP_VECTORS * VEC_LANES, /* columns */
    CACHE_LINE = 64,
    LINE_FLOATS = CACHE_LINE / sizeof(float),
};

/* Starts a sum of squares, so that those that underflow cannot make a length too short. */
#define LEAST_SQUARES 0x1p-100F

static inline int64_t words_for(int64_t terms)
{
    return nd_padded(terms, 2 * STEPS) / 2;
}

/* The parts of a matrix. The weights lie strip after strip, and a strip word after word; the last strip is
 * only as many vectors wide as it needs. */
typedef struct int16_weights {
    float *rounded;    /* pairs */
    float *remainders; /* pairs too: what the rounding left. Only rows that stay floats read them */
    float *column_scales, *row_sizes;
    int64_t words; /* in a column */
} int16_weights;

static inline int16_weights int16_weights_of(const nd_matrix *matrix)
{
    int64_t words = words_for(matrix->depth), columns = nd_padded(matrix->columns, PANEL_WIDTH);
    float *rounded = matrix->data, *scales = rounded + 2 * words * columns;
    return (int16_weights){rounded, rounded + words * columns, scales, scales + columns, words};
}

/* Of the strip that starts at `column`, in whole vectors. */
static inline int64_t strip_width(const nd_matrix *matrix, int64_t column)
{
    return BD_MIN(nd_padded(matrix->columns - column, VEC_LANES), STRIP);
}

/* A block's rows, rounded. The words lie [pass, row, PASS_WORDS], and the scales [span, row]. A row that
 * stays floats has scales of 0. */
typedef struct int16_rows {
    float *words, *scales;
    struct float_rows {
        int32_t count;
        uint8_t indices[ND_BLOCK_ROWS];
    } * floats;
} int16_rows;

static inline int64_t pass_count(const nd_matrix *matrix)
{
    return bd_ceil_div(matrix->depth, (int64_t)PASS_SPANS * SPAN);
}

static inline int16_rows int16_rows_of(const nd_block *block)
{
    int64_t passes = pass_count(&block->matrix) * block->row_count;
    float *words = block->rounded, *scales = words + passes * PASS_WORDS;
    return (int16_rows){words, scales, (struct float_rows *)(scales + passes * PASS_SPANS)};
}

bool KERNEL(nd_int16_convert)(const nd_matrix *floats, const nd_matrix *matrix, nd_source_use use);

/* Fills block->rounded. */
void KERNEL(nd_int16_round_rows)(const nd_block *block);

/* Has one of the rounded rows stay floats after all. */
void KERNEL(nd_int16_keep_floats)(const nd_block *block, int64_t row);

/* Adds the products of the rows that stay floats, with the strip at `column`, to sums [row, STRIP]. */
void KERNEL(nd_int16_add_float_rows)(const nd_block *block, int64_t column, float *sums);
