/* src/core/nn/weights/format.h: a weight format: how a matrix is laid out, and the kernels that
 * multiply by it. Private to core/nn. */
#pragma once

#include "base/util.h"
#include "core/nn/common/output.h"
#include "core/nn/weights/weights.h"
#include "core/simd/isa.h"

enum {
    ND_BLOCK_ROWS = 192, /* the most rows in one nd_block */
    ND_TILE_ROWS = 6,    /* how many of them are multiplied at once */
    ND_PASS_DEPTH = 512,
};

typedef struct nd_format nd_format;

/* A right-hand operand, packed in the order in which it is read. An element holds a column's weights of
 * format->terms consecutive rows, and is multiplied by 4 bytes of a left-hand row. The rows of elements are
 * cut into passes of nd_pass_depth, each pass into panels of panel_width columns, and a panel lies row after
 * row, with zeros past the last column. */
typedef struct nd_matrix {
    void *data;
    int64_t depth, columns; /* in elements */
    const nd_format *format;
    bool checks_rows; /* whether 16 bits can hold them, at some cost */
} nd_matrix;

/* Each pass is summed apart and added to the ones before, so this must depend on nothing else. */
static inline int64_t nd_pass_depth(int64_t depth)
{
    return depth <= ND_PASS_DEPTH ? depth : bd_ceil_div(depth, bd_ceil_div(depth, ND_PASS_DEPTH) * 16) * 16;
}

/* Where a row of a matrix starts, in its first panel, and how far apart its panels are. */
typedef struct nd_matrix_row {
    int64_t start, panel_stride;
    int64_t rows_left; /* in its pass, itself included */
} nd_matrix_row;

static inline nd_matrix_row nd_matrix_find_row(const nd_matrix *matrix, int64_t row, int panel_width)
{
    int64_t pass = nd_pass_depth(matrix->depth);
    int64_t within = row < pass || pass == 0 ? row : row % pass;
    int64_t rows = BD_MIN(pass, matrix->depth - (row - within));
    return (nd_matrix_row){(row - within) * nd_padded(matrix->columns, panel_width) + within * panel_width,
                           rows * panel_width, rows - within};
}

/* Some rows and columns of unpacked weights. The columns are whole panels, but for the matrix's last. */
typedef struct nd_band {
    int64_t first_row, rows;
    int64_t first_column, columns;
} nd_band;

/* A band's weights. Floats are multiplied by `factor` as they are packed. */
typedef struct nd_source {
    const void *data;
    int64_t row_stride, column_stride;
    nd_dtype dtype;
    float factor;
} nd_source;

/* A row of a convolution's left-hand operand lies in pieces: a grid of runs, `across` of them to a
 * line. All zeros is a row in one piece. */
typedef struct nd_runs {
    int64_t length, across;
    int64_t step[2]; /* to the next line, and to the next run of a line */
} nd_runs;

/* A left-hand row as the caller has it. */
typedef struct nd_row {
    const void *data;
    nd_dtype dtype;
    int64_t length;
    nd_runs runs;                 /* only for float weights */
    nd_quantization quantization; /* only for integer weights */
} nd_row;

/* Memory that will soon be read, or none. Only its address is used, so it may run past an array. */
typedef struct nd_prefetch {
    uintptr_t start;
    int64_t bytes;
} nd_prefetch;

/* Some rows times some of a matrix's columns. A matrix of bytes gives int32_t, and takes no epilogue. */
typedef struct nd_block {
    nd_matrix matrix;
    int64_t first_column, end_column; /* the first is a multiple of panel_width */
    const float *const *rows;
    int64_t row_count;
    int64_t offset; /* added to each of rows */
    nd_runs runs;
    nd_output output;     /* of the first row and first_column */
    nd_prefetch prefetch; /* fetched meanwhile, in place of the weights */
    void *rounded;        /* what `round_rows` makes of the rows, if the format has that */
} nd_block;

/* What makes integer sums real, beside the weights' scales. */
typedef struct nd_rescaling {
    const nd_quantization *rows;
    int64_t row_step;  /* 0 if all rows share one */
    int32_t shift;     /* that was added to the rows' integers to make them unsigned */
    const float *bias; /* this and the next as in nd_int8_layer */
    nd_quantization rounding;
} nd_rescaling;

/* What stands in for the data or the addend of an nd_output, with their strides. Each may be NULL. */
typedef struct nd_byte_output {
    uint8_t *data;
    const uint8_t *addend;
    nd_quantization addend_grid;
} nd_byte_output;

/* Integer sums to finish. The weights' arrays are padded to whole panels. */
typedef struct nd_sums {
    const int32_t *sums;
    int64_t stride, rows, columns;
    const int32_t *row_totals; /* of each row's integers, less their zero point */
    const int32_t *column_totals;
    const int32_t *zero_points; /* NULL if all are 0 */
    const float *scales;        /* NULL to leave the output as int32_t */
    nd_rescaling rescaling;
    nd_byte_output bytes; /* its data needs rows that share one quantization */
} nd_sums;

/* One for each ISA. All zeros where the ISA lacks the instructions. */
struct nd_format {
    int panel_width; /* the same for every format of an ISA */
    int terms;       /* weights in one element */
    int element_bytes;
    int column_bytes; /* more for each column, after the elements */
    int row_bytes;    /* and then for each row */

    /* Whether it takes weights [K, N] on this CPU, and is faster there than the formats listed after it.
     * Float weights may come as a shape without data. */
    bool (*suits)(const nd_array *weights, nd_precision precision);
    /* A column's bands come in the order of their rows. Integer weights come in whole passes. */
    void (*pack)(const nd_matrix *matrix, nd_band band, const nd_source *source);
    /* Converts a row to what `multiply` reads, in whole vectors. NULL if that is the floats themselves. */
    void (*prepare_row)(const nd_row *row, void *out);
    /* The 4-byte words that such a row takes. */
    int64_t (*row_words)(const nd_matrix *matrix);
    void (*multiply)(const nd_block *block);

    /* These are only for 16-bit fixed point, which is made from packed float32 and has none of the above
     * but `multiply`. */
    bool (*gains)(const nd_matrix *matrix);
    /* False, with the floats intact, if it cannot hold them. */
    bool (*convert)(const nd_matrix *floats, const nd_matrix *matrix, nd_source_use use);
    size_t (*rounded_bytes)(const nd_matrix *matrix, int64_t rows);
    /* Fills block->rounded, for blocks of the same rows. The output is that of column 0. */
    void (*round_rows)(const nd_block *block);

    /* The rest are only for integer weights, whose `multiply` gives int32_t. */
    nd_dtype row_dtype; /* of a prepared row: ND_U8, or ND_I16 */
    /* The sum of a prepared row's integers, each less the zero point. */
    int32_t (*row_total)(const void *row, int64_t count, int32_t zero_point);
    void (*finish)(const nd_sums *sums, const nd_output *output);
};

ND_ISA_TABLE(nd_format, nd_format_f32)
ND_ISA_TABLE(nd_format, nd_format_bf16)
ND_ISA_TABLE(nd_format, nd_format_int16)
ND_ISA_TABLE(nd_format, nd_format_int16_fused)
ND_ISA_TABLE(nd_format, nd_format_i8x2)
ND_ISA_TABLE(nd_format, nd_format_i8x4)
ND_ISA_TABLE(nd_format, nd_format_i8x4_vnni)

static inline size_t nd_matrix_bytes(const nd_matrix *matrix)
{
    const nd_format *format = matrix->format;
    return (size_t)((matrix->depth * format->element_bytes + format->column_bytes) *
                        nd_padded(matrix->columns, format->panel_width) +
                    nd_padded(matrix->depth, format->panel_width) * format->row_bytes);
}

/* The one at `index`, of matrices that lie one after another. */
static inline nd_matrix nd_matrix_at(const nd_matrix *first, int64_t index)
{
    nd_matrix matrix = *first;
    matrix.data = (char *)first->data + (size_t)index * nd_matrix_bytes(first);
    return matrix;
}

/* What follows the elements of integer weights, which are all stored as signed bytes. */
typedef struct nd_columns {
    int32_t *zero_points, *totals;
    float *scales;
} nd_columns;

static inline nd_columns nd_columns_of(const nd_matrix *matrix)
{
    int64_t padded = nd_padded(matrix->columns, matrix->format->panel_width);
    int32_t *first = (int32_t *)matrix->data + matrix->depth * matrix->format->element_bytes * padded / 4;
    return (nd_columns){first, first + padded, (float *)first + 2 * padded};
}

/* An unsigned byte is shifted down by 128, as is its zero point. */
static inline int8_t nd_signed_byte(const void *bytes, nd_dtype dtype, int64_t at)
{
    return (int8_t)(((const uint8_t *)bytes)[at] ^ (dtype == ND_U8 ? 0x80 : 0));
}
