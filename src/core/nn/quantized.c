/* The weights are kept as signed bytes and the rows as unsigned ones. Without VNNI the fastest instructions
 * add two products in 16 bits, which weights of 7 bits allow; for any others the rows are widened first. */
#include "core/nn/quantized.h"

#include <math.h>
#include <string.h>

#include "core/nn/blocks.h"
#include "core/nn/common.h"

#define BYTE_TYPES (ND_TYPE(ND_U8) | ND_TYPE(ND_I8))

enum {
    CHUNK_COLUMNS = 256 /* of integer sums at a time, which stay in the cache until they are finished */
};

bd_status nd_quantization_choose(const nd_array *x, nd_quantization *out, bd_error *err)
{
    BD_TRY(nd_check_floats("the input", x, nd_count(x), err));
    float least = 0;
    float greatest = 0;
    nd_nn_current()->range(x->data, nd_count(x), &least, &greatest);
    float scale = greatest == least ? 1 : (greatest - least) / UINT8_MAX;
    *out = (nd_quantization){scale, (int32_t)nearbyintf(fminf(fmaxf(-least / scale, 0), UINT8_MAX))};
    return BD_OK;
}

static bd_status quantize(const nd_array *x, nd_quantization quantization, const nd_array *out, bd_error *err)
{
    BD_TRY(nd_check_floats("the input", x, nd_count(x), err));
    BD_TRY(nd_check_dense("the output", out, BYTE_TYPES, nd_count(x), err));
    nd_nn_current()->quantize(x->data, nd_count(x), quantization, out->dtype, out->data);
    return BD_OK;
}

bd_status nd_quantize(const nd_array *x, nd_quantization quantization, const nd_array *out, bd_error *err)
{
    return ND_PROFILED(quantize(x, quantization, out, err), err, "nn", "quantize", .in = {x}, .out = out);
}

struct nd_packed_int8 {
    const nd_nn_kernels *kernels;
    int64_t depth;                 /* K; the matrix's own counts elements */
    nd_matrix matrix;              /* its data holds the arrays below as well */
    int32_t *zero_points, *totals; /* of each column's signed bytes */
    float *scales;
    bool has_zero_points; /* other than 0 */
};

/* An unsigned byte is shifted down by 128, as is its zero point. */
static int8_t signed_byte(const nd_array *a, int64_t at)
{
    return (int8_t)(((const uint8_t *)a->data)[at] ^ (a->dtype == ND_U8 ? 0x80 : 0));
}

static nd_element element_for(const nd_array *weights)
{
    if (nd_isa_has_vnni())
        return ND_ANY_FOUR_BYTES;
    const int64_t *strides = weights->strides;
    for (int64_t row = 1; nd_count(weights) > 0 && row < weights->shape.dims[0]; row += 2) {
        for (int64_t column = 0; column < weights->shape.dims[1]; column++) {
            int64_t at = row * strides[0] + column * strides[1];
            if (abs(signed_byte(weights, at - strides[0]) + signed_byte(weights, at)) > INT16_MAX / UINT8_MAX)
                return ND_TWO_BYTES;
        }
    }
    return ND_FOUR_BYTES;
}

static int64_t rows_in(nd_element element)
{
    return element == ND_TWO_BYTES ? 2 : 4;
}

static void pack_bytes(const nd_packed_int8 *packed, const nd_array *weights)
{
    int width = packed->kernels->panel_width;
    int64_t columns = packed->matrix.columns;
    int64_t group = rows_in(packed->matrix.element);
    for (int64_t row = 0; columns > 0 && row < packed->depth; row++) {
        nd_matrix_row at = nd_matrix_find_row(&packed->matrix, row / group, width);
        int8_t *panel = (int8_t *)packed->matrix.data + group * at.start + row % group;
        for (int64_t first = 0; first < columns; first += width, panel += group * at.panel_stride) {
            for (int64_t i = 0; i < width && first + i < columns; i++) {
                panel[group * i] =
                    signed_byte(weights, row * weights->strides[0] + (first + i) * weights->strides[1]);
                packed->totals[first + i] =
                    (int32_t)((uint32_t)packed->totals[first + i] + (uint32_t)panel[group * i]);
            }
        }
    }
}

static bd_status check_per_column(const char *name, const nd_array *a, nd_dtype dtype, int64_t columns,
                                  bd_error *err)
{
    return nd_check_dense(name, a, ND_TYPE(dtype), a && nd_count(a) == 1 ? 1 : columns, err);
}

bd_status nd_packed_int8_new(const nd_array *weights, const nd_array *zero_points, const nd_array *scales,
                             nd_packed_int8 **out, bd_error *err)
{
    BD_TRY(nd_check_view("the weights", weights, BYTE_TYPES, 2, err));
    int64_t depth = weights->shape.dims[0];
    int64_t columns = weights->shape.dims[1];
    BD_TRY(check_per_column("the weights' zero point", zero_points, weights->dtype, columns, err));
    BD_TRY(check_per_column("the weights' scale", scales, ND_F32, columns, err));
    BD_AUTO(nd_packed_int8) packed = malloc(sizeof *packed);
    if (!packed)
        return bd_no_memory(err);
    nd_element element = element_for(weights);
    *packed = (nd_packed_int8){
        nd_nn_current(), depth, {NULL, bd_ceil_div(depth, rows_in(element)), columns, element}};
    packed->matrix.data = nd_weights_alloc(nd_packed_int8_bytes(packed));
    if (!packed->matrix.data)
        return bd_no_memory(err);
    memset(packed->matrix.data, 0, nd_packed_int8_bytes(packed));

    int64_t padded = nd_padded(columns, packed->kernels->panel_width);
    packed->zero_points =
        (int32_t *)packed->matrix.data + packed->matrix.depth * rows_in(element) * padded / 4;
    packed->totals = packed->zero_points + padded;
    packed->scales = (float *)packed->totals + padded;
    pack_bytes(packed, weights);
    int32_t no_zero_point = weights->dtype == ND_U8 ? INT8_MIN : 0;
    for (int64_t i = 0; i < columns; i++) {
        packed->zero_points[i] =
            zero_points ? signed_byte(zero_points, i % nd_count(zero_points)) : no_zero_point;
        packed->has_zero_points |= packed->zero_points[i] != 0;
        packed->scales[i] = scales ? nd_floats_of(scales)[i % nd_count(scales)] : 1;
    }
    *out = BD_TAKE(packed);
    return BD_OK;
}

void nd_packed_int8_free(nd_packed_int8 *packed)
{
    if (packed)
        free(packed->matrix.data);
    free(packed);
}

size_t nd_packed_int8_bytes(const nd_packed_int8 *packed)
{
    size_t column_bytes = (size_t)(packed->matrix.depth * rows_in(packed->matrix.element)) +
                          2 * sizeof(int32_t) + sizeof(float);
    return column_bytes * (size_t)nd_padded(packed->matrix.columns, packed->kernels->panel_width);
}

typedef struct job {
    const nd_packed_int8 *weights;
    const nd_array *x;
    const nd_quantization *quantizations;
    int64_t quantization_step; /* from row to row: 0 or 1 */
    bool dequantizes;
    nd_output output;
    nd_blocks blocks;
    int64_t row_words; /* from one ready row to the next */
} job;

/* A block's rows, ready to multiply. */
typedef struct ready_rows {
    int64_t first;
    const float *starts[ND_BLOCK_ROWS];
    int32_t totals[ND_BLOCK_ROWS];
} ready_rows;

static void make_rows(const job *j, int64_t count, float *to, ready_rows *rows)
{
    const nd_packed_int8 *w = j->weights;
    for (int64_t i = 0, row = rows->first; i < count; i++, row++, to += j->row_words) {
        const char *from = (const char *)j->x->data + (size_t)(row * w->depth) * nd_dtype_size(j->x->dtype);
        nd_quantization quantization = j->quantizations[row * j->quantization_step];
        rows->starts[i] = to;
        rows->totals[i] =
            w->kernels->make_row(from, j->x->dtype, w->depth, quantization, w->matrix.element, to);
    }
}

static void finish_rows(const job *j, const nd_block *block, const ready_rows *rows)
{
    const nd_packed_int8 *w = j->weights;
    nd_sums sums = {.zero_points = w->has_zero_points ? w->zero_points + block->first_column : NULL,
                    .column_totals = w->totals + block->first_column,
                    .scales = j->dequantizes ? w->scales + block->first_column : NULL,
                    .columns = block->end_column - block->first_column};
    for (int64_t i = 0, row = rows->first; i < block->row_count; i++, row++) {
        sums.sums = (const int32_t *)block->output.data + i * block->output.stride;
        sums.row_total = rows->totals[i];
        sums.row = j->quantizations[row * j->quantization_step];
        sums.row.zero_point = nd_unsigned_zero_point(sums.row, j->x->dtype);
        nd_output output = nd_output_at(&j->output, row, block->first_column);
        w->kernels->finish_sums(&sums, &output);
    }
}

static bd_status multiply_blocks(const void *context, int64_t begin, int64_t end, void *scratch,
                                 BD_UNUSED bd_error *err)
{
    const job *j = context;
    ready_rows rows;
    rows.first = -1;
    nd_block block = {.matrix = j->weights->matrix, .rows = rows.starts, .output = {scratch, CHUNK_COLUMNS}};
    for (int64_t index = begin; index < end; index++) {
        int64_t first_row = nd_blocks_place(&j->blocks, index, &block);
        if (first_row != rows.first) {
            rows.first = first_row;
            make_rows(j, block.row_count, (float *)scratch + j->blocks.block_rows * CHUNK_COLUMNS, &rows);
        }
        for (int64_t last = block.end_column; block.first_column < last;
             block.first_column += CHUNK_COLUMNS) {
            block.end_column = BD_MIN(block.first_column + CHUNK_COLUMNS, last);
            j->weights->kernels->multiply(&block);
            finish_rows(j, &block, &rows);
        }
    }
    return BD_OK;
}

static bd_status multiply(job *j, size_t quantization_count, const nd_epilogue *epilogue, const nd_array *out,
                          bd_error *err)
{
    const nd_packed_int8 *w = j->weights;
    int64_t rows = 0;
    BD_TRY(nd_count_rows(j->x, w->depth, out, w->matrix.columns, &rows, err));
    BD_TRY(nd_check_dense("the input", j->x, BYTE_TYPES | ND_TYPE(ND_F32), nd_count(j->x), err));
    BD_TRY(nd_check_dense("the output", out, ND_TYPE(ND_I32) | ND_TYPE(ND_F32), nd_count(out), err));
    if (quantization_count != 1 && quantization_count != (size_t)rows)
        return bd_fail(err, BD_INVALID, "%zu scales and zero points do not suit an input of shape %s",
                       quantization_count, nd_shape_text(&j->x->shape).text);
    j->output = (nd_output){out->data, w->matrix.columns};
    if (j->dequantizes)
        BD_TRY(nd_output_from(out, epilogue, &j->output, err));
    if (nd_count(out) == 0)
        return BD_OK;
    j->blocks = nd_blocks_for(&w->matrix, 1, rows, w->kernels->panel_width);
    j->row_words = nd_padded(w->matrix.depth, w->kernels->panel_width);
    size_t row_bytes = (size_t)(CHUNK_COLUMNS + j->row_words) * sizeof(int32_t);
    return nd_parallel_with_scratch(j->blocks.count, j->blocks.block_work,
                                    (size_t)j->blocks.block_rows * row_bytes, multiply_blocks, j, err);
}

bd_status nd_packed_int8_product(const nd_packed_int8 *weights, const nd_array *x,
                                 const nd_quantization *rows, size_t row_count, const nd_epilogue *epilogue,
                                 const nd_array *out, bd_error *err)
{
    job j = {weights, x, rows, .quantization_step = row_count > 1, .dequantizes = out->dtype == ND_F32};
    return ND_PROFILED(multiply(&j, row_count, epilogue, out, err), err, "nn", "int8_product", .in = {x},
                       .out = out);
}
