/* src/core/nn/blocks.h: cuts a product into blocks that suit the cache and the idle workers. */
#pragma once

#include <stdatomic.h>

#include "core/nn/kernels.h"

typedef struct nd_blocks {
    int64_t rows, columns;
    int64_t block_rows, block_columns;
    int64_t across; /* blocks side by side */
    int64_t count;
    int64_t block_work;     /* in cycles */
    bool has_light_weights; /* which stay in the cache from one block to the next */
} nd_blocks;

/* For rows and columns of 1 or more. A block takes its rows through every group, each a matrix like this. */
nd_blocks nd_blocks_for(const nd_matrix *matrix, int64_t groups, int64_t rows, int panel_width);

/* Sets the block's columns and row count, and returns its first row. */
int64_t nd_blocks_place(const nd_blocks *blocks, int64_t index, nd_block *block);

/* What is best fetched during a block: the next one's rows or, if it is larger, its part of an array that
 * lies like the output. `addend` is this block's part of that, or NULL. */
nd_prefetch nd_blocks_next(const nd_blocks *blocks, const nd_block *block, const void *addend,
                           int64_t addend_row_bytes);

/* A float product whose rows start on a grid: the positions of a window in some images. */
typedef struct nd_grid_product {
    const nd_nn_kernels *kernels;
    nd_matrix matrix; /* of ND_ONE_FLOAT or, with no more groups, of ND_BF16X2 */
    int64_t depth;    /* the floats in a row */
    const float *x;
    int64_t size[3], step[3]; /* of images, lines and the rows in a line */
    nd_runs runs;
    nd_output output;
    /* Further matrices follow the first, each with its rows `group_step` on and its columns after the last.
     */
    int64_t more_groups, group_step;
    /* Optional: flipped by each product of a row or two. Those wait on the weights, so they sweep them
     * there and back, and start with what the last sweep left in the cache. */
    atomic_bool *sweeps_back;
} nd_grid_product;

BD_MUST_USE bd_status nd_grid_multiply(const nd_grid_product *product, bd_error *err);

/* The bytes of a packed matrix of floats or halves. */
static inline size_t nd_matrix_bytes(const nd_matrix *matrix, int panel_width)
{
    return (size_t)(matrix->depth * nd_padded(matrix->columns, panel_width)) * sizeof(float);
}

/* The one at `index`, of such matrices that lie one after another. */
static inline nd_matrix nd_matrix_at(const nd_matrix *first, int64_t index, int panel_width)
{
    char *data = (char *)first->data + (size_t)index * nd_matrix_bytes(first, panel_width);
    return (nd_matrix){data, first->depth, first->columns, first->element};
}
