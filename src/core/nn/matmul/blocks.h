/* src/core/nn/matmul/blocks.h: cuts a product into blocks that suit the cache and the idle workers. */
#pragma once

#include "core/nn/weights/format.h"

typedef struct nd_blocks {
    int64_t rows, columns;
    int64_t block_rows, block_columns;
    int64_t across; /* blocks side by side */
    int64_t count;
    int64_t block_work;     /* in cycles */
    bool has_light_weights; /* which stay in the cache from one block to the next */
} nd_blocks;

/* For rows and columns of 1 or more. A block takes its rows through every group, each a matrix like this. */
nd_blocks nd_blocks_for(const nd_matrix *matrix, int64_t groups, int64_t rows);

/* Sets the block's columns and row count, and returns its first row. */
int64_t nd_blocks_place(const nd_blocks *blocks, int64_t index, nd_block *block);

/* What is best fetched during a block: the next one's rows or, if it is larger, its part of an array that
 * lies like the output. `addend` is this block's part of that, or NULL. */
nd_prefetch nd_blocks_next(const nd_blocks *blocks, const nd_block *block, const void *addend,
                           int64_t addend_row_bytes);
