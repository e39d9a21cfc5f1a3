/* src/core/nn/matmul/panels.h: products of two computed operands, as in an attention head, for each ISA.
 * Unlike those with weights, they may be so small that setting one up must cost next to nothing, and their
 * right side is used only once. Private to core/nn. */
#pragma once

#include <stdint.h>

#include "core/simd/isa.h"

/* Floats anywhere in memory. */
typedef struct nd_strided {
    const float *data;
    int64_t row_stride, column_stride;
} nd_strided;

/* A matrix whose columns are cut into panels of panel_width, and whose rows may be read in whole vectors. */
typedef struct nd_panels {
    const float *data;
    int64_t row_stride, panel_stride;
} nd_panels;

/* Rows that will soon be used. Only their addresses are, so they may run past an array. */
typedef struct nd_rows_ahead {
    uintptr_t start;
    int64_t stride, bytes; /* from row to row, and of each */
} nd_rows_ahead;

/* out = factors * (left right) + addend. An element's bits do not depend on the other rows or columns. */
typedef struct nd_panel_product {
    int64_t rows, depth;
    int64_t first_column, end_column; /* of `right`; the first is a multiple of `lanes` */
    const float *left;
    int64_t left_stride;
    nd_panels right;
    const float *factors;
    int64_t factor_stride; /* 1 if each row has its own, or 0 */
    const float *addend;   /* may be NULL. It and `out` begin at first_column */
    int64_t addend_stride;
    float *out;
    int64_t out_stride;
    const nd_rows_ahead *ahead; /* NULL, or two: as many of their rows as it has are fetched meanwhile */
} nd_panel_product;

typedef struct nd_panel_kernels {
    int64_t lanes, panel_width;
    /* `to` has room for the rows times the columns, padded to whole vectors and then to whole panels if they
     * take more than one. */
    nd_panels (*pack)(const nd_strided *from, int64_t rows, int64_t columns, float *to);
    void (*multiply)(const nd_panel_product *product);
} nd_panel_kernels;

ND_ISA_TABLE(nd_panel_kernels, nd_panel_current)

/* The floats that `pack` writes to. */
static inline int64_t nd_panels_floats(const nd_panel_kernels *kernels, int64_t rows, int64_t columns)
{
    int64_t unit = columns > kernels->panel_width ? kernels->panel_width : kernels->lanes;
    return rows * ((columns + unit - 1) & -unit);
}
