/* src/core/nn/matmul/jobs.h: products as convolutions use them too. Private to core/nn. */
#pragma once

#include "core/nn/matmul/matmul.h"
#include "core/nn/weights/packed.h"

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
