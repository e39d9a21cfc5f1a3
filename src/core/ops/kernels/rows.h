/* src/core/ops/kernels/rows.h: the vector kernels of softmax on float32, and what makes columns of short
 * rows. */
#pragma once

#include "core/ops/reduce.h"
#include "core/simd/isa.h"

enum {
    ND_SOFTMAX_COLUMN = 128, /* the longest, since its terms are summed one after another in float32 */
    ND_SHORT_ROW = 12,       /* up to this length, rows are worked on as columns */
    ND_TURNED_ROWS = 256,
};

typedef struct nd_rows_table {
    /* Dense rows. out may be x, here and below. */
    void (*softmax)(nd_softmax_op op, const float *x, float *out, int64_t rows, int64_t length);
    /* Neighbouring columns, whose rows are `pitch` apart. */
    void (*softmax_columns)(nd_softmax_op op, const float *x, float *out, int64_t length, int64_t width,
                            int64_t pitch);
    /* Up to ND_TURNED_ROWS dense rows, to the columns of [length, ND_TURNED_ROWS]. It fills whole vectors. */
    void (*turn_rows)(const float *x, int64_t rows, int64_t length, float *columns);
} nd_rows_table;

ND_ISA_TABLE(nd_rows_table, nd_rows_kernels)
