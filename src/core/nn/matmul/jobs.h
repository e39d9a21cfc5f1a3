/* src/core/nn/matmul/jobs.h: products as convolutions use them too. Private to core/nn. */
#pragma once

#include "core/nn/matmul/matmul.h"
#include "core/nn/weights/packed.h"

/* How a product is cut to suit the cache and the idle workers. */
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

/* Has the block's format multiply it: a large one a few columns at a time, with yield points between. */
void nd_block_multiply(const nd_block *block);

/* A float product whose rows start on a grid: the positions of a window in some images. */
typedef struct nd_float_job {
    nd_matrix matrix; /* with more groups, of a format that reads rows as they are */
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
} nd_float_job;

BD_MUST_USE bd_status nd_float_job_run(const nd_float_job *product, bd_error *err);

/* A block's rows, ready to multiply. */
typedef struct nd_int8_rows {
    int64_t first, count;
    float *room; /* row_words for each */
    const float *starts[ND_BLOCK_ROWS];
    int32_t totals[ND_BLOCK_ROWS]; /* as in nd_sums; needed only if the weights have zero points */
} nd_int8_rows;

typedef struct nd_int8_job {
    const nd_packed *weights;
    void (*find_rows)(const struct nd_int8_job *job, nd_int8_rows *rows);
    const void *source; /* for find_rows */
    int64_t row_words;
    nd_runs runs;
    /* After each `group_columns`, which are whole panels, the rows start `group_step` further on. 0 for none.
     */
    int64_t group_columns, group_step;
    nd_rescaling rescaling;
    bool keeps_integers;
    nd_output output;
    nd_byte_output bytes;
} nd_int8_job;

/* Checks a layer against its epilogue and its output, and sets the job's rescaling and outputs. */
BD_MUST_USE bd_status nd_int8_job_describe(nd_int8_job *job, const nd_int8_layer *layer,
                                           const nd_epilogue *epilogue, const nd_array *out, bd_error *err);

/* For 1 or more rows and columns. */
BD_MUST_USE bd_status nd_int8_job_run(const nd_int8_job *job, int64_t rows, bd_error *err);
