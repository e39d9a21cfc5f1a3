/* The weights are kept as signed bytes and the rows as unsigned ones. Without VNNI the fastest instructions
 * add two products in 16 bits, which weights of 7 bits allow; for any others the rows are widened first. */
#include "core/nn/quantized.h"

#include <math.h>
#include <string.h>

#include "core/nn/bands.h"
#include "core/nn/common.h"
#include "core/nn/int8_job.h"
#include "core/threads/workers.h"

enum {
    CHUNK_COLUMNS = 256, /* of integer sums at a time, which stay in the cache until they are finished */
    ROUNDED_AT_ONCE = 1024,
    /* With fewer, finishing each sum or quantising each input costs more than the integers save. */
    LEAST_DEPTH = 64,
    FEWEST_COLUMNS = 16,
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
    BD_TRY(nd_check_dense("the output", out, ND_BYTE_TYPES, nd_count(x), err));
    nd_nn_current()->quantize(x->data, nd_count(x), quantization, out->dtype, out->data);
    return BD_OK;
}

bd_status nd_quantize(const nd_array *x, nd_quantization quantization, const nd_array *out, bd_error *err)
{
    return ND_PROFILED(quantize(x, quantization, out, err), err, "nn", "quantize", .in = {x}, .out = out);
}

typedef struct rounding_job {
    const nd_array *x, *out;
    nd_quantization rounding;
} rounding_job;

static void round_pieces(void *context, int64_t begin, int64_t end)
{
    const rounding_job *job = context;
    int64_t first = begin * ROUNDED_AT_ONCE;
    nd_nn_current()->round(nd_floats_of(job->x) + first,
                           BD_MIN(end * ROUNDED_AT_ONCE, nd_count(job->x)) - first, job->rounding,
                           nd_floats_of(job->out) + first);
}

static bd_status round_to(const nd_array *x, nd_quantization rounding, const nd_array *out, bd_error *err)
{
    BD_TRY(nd_check_floats("the input", x, nd_count(x), err));
    BD_TRY(nd_check_floats("the output", out, nd_count(x), err));
    nd_parallel_for(bd_ceil_div(nd_count(x), ROUNDED_AT_ONCE), ROUNDED_AT_ONCE / 2, round_pieces,
                    &(rounding_job){x, out, rounding});
    return BD_OK;
}

bd_status nd_round_to(const nd_array *x, nd_quantization rounding, const nd_array *out, bd_error *err)
{
    return ND_PROFILED(round_to(x, rounding, out, err), err, "nn", "round", .in = {x}, .out = out);
}

/* Only x86's wide instruction sets multiply integers faster than floats. */
bool nd_int8_product_pays(int64_t depth, int64_t columns)
{
    return nd_isa_current() >= ND_ISA_AVX2 && depth >= LEAST_DEPTH && columns >= FEWEST_COLUMNS &&
           depth <= INT32_MAX / (UINT8_MAX * UINT8_MAX);
}

/* An unsigned byte is shifted down by 128, as is its zero point. */
static int8_t signed_byte(const nd_array *a, int64_t at)
{
    return (int8_t)(((const uint8_t *)a->data)[at] ^ (a->dtype == ND_U8 ? 0x80 : 0));
}

static nd_element element_for(const nd_array *weights)
{
    if (nd_isa_has_vnni())
        return ND_I8X4_VNNI;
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

static void pack_band(const void *context, const nd_array *weights, nd_band band)
{
    const nd_packed_int8 *packed = context;
    int width = packed->kernels->panel_width;
    int64_t group = nd_rows_in(packed->matrix.element), end_column = band.first_column + band.columns;
    nd_matrix_row at = nd_matrix_find_row(&packed->matrix, band.first_row / group, width);
    int8_t *start = (int8_t *)packed->matrix.data + group * (at.start + band.first_column * at.rows_left);
    memset(start, 0, (size_t)(group * at.rows_left * nd_padded(band.columns, width)));
    for (int64_t row = 0; row < band.rows; row++) {
        int8_t *panel = start + row / group * group * width + row % group;
        int64_t line = (band.first_row + row) * weights->strides[0];
        for (int64_t first = band.first_column; first < end_column;
             first += width, panel += group * at.panel_stride) {
            for (int64_t i = 0; i < width && first + i < end_column; i++) {
                panel[group * i] = signed_byte(weights, line + (first + i) * weights->strides[1]);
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
    return nd_packed_int8_from(weights, zero_points, scales, ND_PRESERVE, out, err);
}

bd_status nd_packed_int8_from(const nd_array *weights, const nd_array *zero_points, const nd_array *scales,
                              nd_source_use use, nd_packed_int8 **out, bd_error *err)
{
    BD_TRY(nd_check_view("the weights", weights, ND_BYTE_TYPES, 2, err));
    int64_t depth = weights->shape.dims[0];
    int64_t columns = weights->shape.dims[1];
    BD_TRY(check_per_column("the weights' zero point", zero_points, weights->dtype, columns, err));
    BD_TRY(check_per_column("the weights' scale", scales, ND_F32, columns, err));
    BD_AUTO(nd_packed_int8) packed = malloc(sizeof *packed);
    if (!packed)
        return bd_no_memory(err);
    nd_element element = element_for(weights);
    *packed = (nd_packed_int8){
        nd_nn_current(), depth, {NULL, bd_ceil_div(depth, nd_rows_in(element)), columns, element}};
    packed->matrix.data = nd_weights_alloc(nd_packed_int8_bytes(packed));
    if (!packed->matrix.data)
        return bd_no_memory(err);

    int64_t padded = nd_padded(columns, packed->kernels->panel_width);
    packed->zero_points =
        (int32_t *)packed->matrix.data + packed->matrix.depth * nd_rows_in(element) * padded / 4;
    packed->totals = packed->zero_points + padded;
    packed->scales = (float *)packed->totals + padded;
    memset(packed->zero_points, 0, (size_t)padded * (2 * sizeof(int32_t) + sizeof(float)));
    int64_t pass_rows = nd_pass_depth(packed->matrix.depth) * nd_rows_in(element);
    nd_pack_in_bands(&(nd_band_job){pack_band, packed, pass_rows, packed->kernels->panel_width, use},
                     weights);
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
    size_t column_bytes = (size_t)(packed->matrix.depth * nd_rows_in(packed->matrix.element)) +
                          2 * sizeof(int32_t) + sizeof(float);
    return column_bytes * (size_t)nd_padded(packed->matrix.columns, packed->kernels->panel_width);
}

static void finish_rows(const nd_int8_job *job, const nd_block *block, const nd_int8_rows *rows)
{
    const nd_packed_int8 *w = job->weights;
    nd_sums sums = {.sums = (const int32_t *)block->output.data,
                    .stride = block->output.stride,
                    .rows = rows->count,
                    .columns = block->end_column - block->first_column,
                    .row_totals = rows->totals,
                    .column_totals = w->totals + block->first_column,
                    .zero_points = w->has_zero_points ? w->zero_points + block->first_column : NULL,
                    .scales = job->keeps_integers ? NULL : w->scales + block->first_column,
                    .rescaling = job->rescaling,
                    .bytes = job->bytes};
    sums.rescaling.rows += rows->first * sums.rescaling.row_step;
    if (sums.rescaling.bias)
        sums.rescaling.bias += block->first_column;
    int64_t start = rows->first * w->matrix.columns + block->first_column;
    if (sums.bytes.data)
        sums.bytes.data += start;
    if (sums.bytes.addend)
        sums.bytes.addend += start;
    nd_output output = nd_output_at(&job->output, rows->first, block->first_column);
    w->kernels->finish_sums(&sums, &output);
}

typedef struct split_job {
    const nd_int8_job *job;
    nd_blocks blocks;
    int64_t chunk_columns;
} split_job;

static bd_status multiply_blocks(const void *context, int64_t begin, int64_t end, void *scratch,
                                 BD_UNUSED bd_error *err)
{
    const split_job *split = context;
    const nd_int8_job *job = split->job;
    nd_int8_rows rows;
    rows.first = -1;
    rows.room = (float *)scratch + split->blocks.block_rows * split->chunk_columns;
    nd_block block = {.matrix = job->weights->matrix,
                      .rows = rows.starts,
                      .runs = job->runs,
                      .output = {scratch, split->chunk_columns}};
    for (int64_t index = begin; index < end; index++) {
        int64_t first_row = nd_blocks_place(&split->blocks, index, &block);
        if (first_row != rows.first) {
            rows.first = first_row;
            rows.count = block.row_count;
            job->find_rows(job, &rows);
        }
        const uint8_t *bytes = job->bytes.addend ? job->bytes.addend : job->bytes.data;
        int64_t columns = block.matrix.columns;
        block.soon =
            nd_blocks_next(&split->blocks, &block, bytes ? bytes + first_row * columns : NULL, columns);
        block.soon.bytes /= bd_ceil_div(columns, split->chunk_columns);
        for (int64_t last = block.end_column; block.first_column < last;
             block.first_column = block.end_column) {
            block.end_column = BD_MIN(block.first_column + split->chunk_columns, last);
            job->weights->kernels->multiply(&block);
            finish_rows(job, &block, &rows);
            block.soon.start += (uintptr_t)block.soon.bytes;
        }
    }
    return BD_OK;
}

bd_status nd_int8_job_run(const nd_int8_job *job, int64_t rows, bd_error *err)
{
    const nd_packed_int8 *w = job->weights;
    split_job split = {job, nd_blocks_for(&w->matrix, 1, rows, w->kernels->panel_width),
                       BD_MIN(CHUNK_COLUMNS, nd_padded(w->matrix.columns, w->kernels->panel_width))};
    size_t row_bytes = (size_t)(split.chunk_columns + job->row_words) * sizeof(int32_t);
    return nd_parallel_with_scratch(split.blocks.count, split.blocks.block_work,
                                    (size_t)split.blocks.block_rows * row_bytes, multiply_blocks, &split,
                                    err);
}

/* Whether the product can read the rows of x where they lie. */
static bool is_ready(const nd_packed_int8 *w, const nd_array *x)
{
    return x->dtype == ND_U8 && w->matrix.element != ND_TWO_BYTES && w->depth % sizeof(float) == 0;
}

static void make_rows(const nd_int8_job *job, nd_int8_rows *rows)
{
    const nd_packed_int8 *w = job->weights;
    const nd_array *x = job->source;
    size_t row_bytes = (size_t)w->depth * nd_dtype_size(x->dtype);
    for (int64_t i = 0, row = rows->first; i < rows->count; i++, row++) {
        const void *integers = (const char *)x->data + (size_t)row * row_bytes;
        nd_quantization quantization = job->rescaling.rows[row * job->rescaling.row_step];
        if (job->row_words > 0) {
            float *to = rows->room + i * job->row_words;
            w->kernels->make_row(integers, x->dtype, w->depth, quantization, w->matrix.element, to);
            integers = to;
        }
        rows->starts[i] = integers;
        rows->totals[i] =
            w->has_zero_points
                ? w->kernels->row_total(integers, w->depth, quantization.zero_point + job->rescaling.shift,
                                        w->matrix.element)
                : 0;
    }
}

/* For a job that has its weights, its rescaling and its outputs. */
static bd_status multiply_rows(nd_int8_job *job, const nd_array *x, size_t row_count, const nd_array *out,
                               bd_error *err)
{
    const nd_packed_int8 *w = job->weights;
    int64_t rows = 0;
    BD_TRY(nd_count_rows(x, w->depth, out, w->matrix.columns, &rows, err));
    BD_TRY(nd_check_dense("the input", x, ND_BYTE_TYPES | ND_TYPE(ND_F32), nd_count(x), err));
    if (row_count != 1 && row_count != (size_t)rows)
        return bd_fail(err, BD_INVALID, "%zu scales and zero points do not suit an input of shape %s",
                       row_count, nd_shape_text(&x->shape).text);
    job->find_rows = make_rows;
    job->source = x;
    job->row_words = is_ready(w, x) ? 0 : nd_padded(w->matrix.depth, w->kernels->panel_width);
    return nd_count(out) > 0 ? nd_int8_job_run(job, rows, err) : BD_OK;
}

static bd_status multiply(const nd_packed_int8 *w, const nd_array *x, const nd_quantization *rows,
                          size_t row_count, const nd_epilogue *epilogue, const nd_array *out, bd_error *err)
{
    BD_TRY(nd_check_dense("the output", out, ND_TYPE(ND_I32) | ND_TYPE(ND_F32), nd_count(out), err));
    nd_int8_job job = {w, .rescaling = {rows, row_count > 1, x->dtype == ND_I8 ? -INT8_MIN : 0},
                       .keeps_integers = out->dtype == ND_I32, .output = {out->data, w->matrix.columns}};
    if (!job.keeps_integers)
        BD_TRY(nd_output_from(out, epilogue, &job.output, err));
    return multiply_rows(&job, x, row_count, out, err);
}

bd_status nd_packed_int8_product(const nd_packed_int8 *weights, const nd_array *x,
                                 const nd_quantization *rows, size_t row_count, const nd_epilogue *epilogue,
                                 const nd_array *out, bd_error *err)
{
    return ND_PROFILED(multiply(weights, x, rows, row_count, epilogue, out, err), err, "nn", "int8_product",
                       .in = {x}, .out = out);
}

bd_status nd_int8_job_describe(nd_int8_job *job, const nd_int8_layer *layer, const nd_epilogue *epilogue,
                               const nd_array *out, bd_error *err)
{
    const nd_array *residual = epilogue->residual;
    const nd_activation *activation = &epilogue->activation;
    BD_TRY(nd_check_floats("the layer's bias", layer->bias, job->weights->matrix.columns, err));
    BD_TRY(nd_check_dense("the output", out, ND_LAYER_TYPES, nd_count(out), err));
    BD_TRY(nd_check_dense("the residual", residual, ND_LAYER_TYPES, nd_count(out), err));
    if (out->dtype == ND_U8 && (!nd_rounds(activation->after) || activation->kind > ND_ACT_CLIP))
        return bd_fail(err, BD_INVALID, "an output of bytes needs an activation that rounds, and only clips");
    job->rescaling =
        (nd_rescaling){&layer->input, .bias = nd_floats_of(layer->bias), .rounding = layer->rounding};
    job->bytes =
        (nd_byte_output){out->dtype == ND_U8 ? out->data : NULL,
                         residual && residual->dtype == ND_U8 ? residual->data : NULL, layer->residual};
    nd_epilogue on_floats = {epilogue->bias, residual && residual->dtype == ND_F32 ? residual : NULL,
                             *activation};
    nd_array floats = nd_shape_as_floats(out);
    return nd_output_from(&floats, &on_floats, &job->output, err);
}

static bd_status run_layer(const nd_packed_int8 *weights, const nd_array *x, const nd_int8_layer *layer,
                           const nd_epilogue *epilogue, const nd_array *out, bd_error *err)
{
    nd_int8_job job = {weights};
    BD_TRY(nd_check_dense("the input", x, ND_LAYER_TYPES, nd_count(x), err));
    BD_TRY(nd_int8_job_describe(&job, layer, epilogue, out, err));
    return multiply_rows(&job, x, 1, out, err);
}

bd_status nd_int8_layer_product(const nd_packed_int8 *weights, const nd_array *x, const nd_int8_layer *layer,
                                const nd_epilogue *epilogue, const nd_array *out, bd_error *err)
{
    return ND_PROFILED(run_layer(weights, x, layer, epilogue, out, err), err, "nn", "int8_product", .in = {x},
                       .out = out);
}
