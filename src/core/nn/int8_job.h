/* src/core/nn/int8_job.h: what products and convolutions of 8-bit integers share. Private to core/nn. */
#pragma once

#include "core/nn/blocks.h"

#define ND_BYTE_TYPES (ND_TYPE(ND_U8) | ND_TYPE(ND_I8))
#define ND_LAYER_TYPES (ND_TYPE(ND_U8) | ND_TYPE(ND_F32)) /* of the values between layers */

struct nd_packed_int8 {
    const nd_nn_kernels *kernels;
    int64_t depth;                 /* K; the matrix's own counts elements */
    nd_matrix matrix;              /* its data holds the arrays below as well */
    int32_t *zero_points, *totals; /* of each column's signed bytes */
    float *scales;
    bool has_zero_points; /* other than 0 */
};

/* How many integers of a row one element meets. */
static inline int64_t nd_rows_in(nd_element element)
{
    return element == ND_TWO_BYTES ? 2 : 4;
}

/* A block's rows, ready to multiply. */
typedef struct nd_int8_rows {
    int64_t first, count;
    float *room; /* row_words for each */
    const float *starts[ND_BLOCK_ROWS];
    int32_t totals[ND_BLOCK_ROWS]; /* as in nd_sums; needed only if the weights have zero points */
} nd_int8_rows;

typedef struct nd_int8_job {
    const nd_packed_int8 *weights;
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
