/* Exact products with 8-bit weights, in any format. */
#include <assert.h>

#include "core/nn/common/checks.h"
#include "core/nn/common/scratch.h"
#include "core/nn/matmul/jobs.h"
#include "core/nn/weights/patches.h"
#include "core/profiler/record.h"

enum {
    CHUNK_SUMS = 6 << 10, /* at a time, which stay in the first-level cache until they are finished */
    LEAST_COLUMNS = 64,
    MOST_COLUMNS = 256,
    LIGHT_ROWS = CHUNK_SUMS / LEAST_COLUMNS, /* of a block, where more would not save reading the weights */
};

/* Only x86's wide instruction sets multiply integers faster than floats. */
bool nd_int8_pays(void)
{
    return nd_isa_current() >= ND_ISA_AVX2;
}

bool nd_matmul_int8_pays(int64_t depth, int64_t columns)
{
    return nd_int8_pays() && depth > 0 && columns > 0 && depth <= INT32_MAX / (UINT8_MAX * UINT8_MAX);
}

static void finish_rows(const nd_int8_job *job, const nd_block *block, const nd_int8_rows *rows)
{
    const nd_packed *w = job->weights;
    nd_columns columns = nd_columns_of(&w->matrix);
    nd_sums sums = {.sums = (const int32_t *)block->output.data,
                    .stride = block->output.stride,
                    .rows = rows->count,
                    .columns = block->end_column - block->first_column,
                    .row_totals = rows->totals,
                    .column_totals = columns.totals + block->first_column,
                    .zero_points = w->has_zero_points ? columns.zero_points + block->first_column : NULL,
                    .scales = job->keeps_integers ? NULL : columns.scales + block->first_column,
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
    w->matrix.format->finish(&sums, &output);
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
        block.prefetch =
            nd_blocks_next(&split->blocks, &block, bytes ? bytes + first_row * columns : NULL, columns);
        block.prefetch.bytes /= bd_ceil_div(columns, split->chunk_columns);
        for (int64_t last = block.end_column; block.first_column < last;
             block.first_column = block.end_column) {
            block.end_column = BD_MIN(block.first_column + split->chunk_columns, last);
            if (job->group_columns) {
                int64_t group = block.first_column / job->group_columns;
                block.end_column = BD_MIN(block.end_column, (group + 1) * job->group_columns);
                block.offset = group * job->group_step;
            }
            block.matrix.format->multiply(&block);
            if (job->weights->patching)
                job->weights->patching->apply(job->weights->patches, &block);
            finish_rows(job, &block, &rows);
            nd_yield();
            block.prefetch.start += (uintptr_t)block.prefetch.bytes;
        }
    }
    return BD_OK;
}

bd_status nd_int8_job_run(const nd_int8_job *job, int64_t rows, bd_error *err)
{
    const nd_packed *w = job->weights;
    split_job split = {job, nd_blocks_for(&w->matrix, 1, rows)};
    nd_blocks *b = &split.blocks;
    if (b->has_light_weights && b->block_rows > LIGHT_ROWS) {
        b->block_work = b->block_work * LIGHT_ROWS / b->block_rows;
        b->block_rows = LIGHT_ROWS;
        b->count = b->across * bd_ceil_div(rows, LIGHT_ROWS);
    }
    int64_t most = BD_MAX(CHUNK_SUMS / b->block_rows / LEAST_COLUMNS, 1) * LEAST_COLUMNS;
    split.chunk_columns =
        BD_MIN(BD_MIN(most, MOST_COLUMNS), nd_padded(w->matrix.columns, w->matrix.format->panel_width));
    size_t row_bytes = (size_t)(split.chunk_columns + job->row_words) * sizeof(int32_t);
    return nd_parallel_with_scratch(split.blocks.count, split.blocks.block_work,
                                    (size_t)split.blocks.block_rows * row_bytes, multiply_blocks, &split,
                                    err);
}

/* Whether the product can read the rows of x where they lie. */
static bool is_ready(const nd_packed *w, const nd_array *x)
{
    return x->dtype == ND_U8 && w->matrix.format->row_dtype == ND_U8 && w->depth % sizeof(float) == 0;
}

static void prepare_rows(const nd_int8_job *job, nd_int8_rows *rows)
{
    const nd_packed *w = job->weights;
    const nd_array *x = job->source;
    size_t row_bytes = (size_t)w->depth * nd_dtype_size(x->dtype);
    if (job->row_words == 0 && !w->has_zero_points) {
        const char *start = (const char *)x->data + (size_t)rows->first * row_bytes;
        for (int64_t i = 0, count = rows->count; i < count; i++, start += row_bytes)
            rows->starts[i] = (const void *)start;
        return;
    }
    for (int64_t i = 0, row = rows->first; i < rows->count; i++, row++) {
        const void *integers = (const char *)x->data + (size_t)row * row_bytes;
        nd_quantization quantization = job->rescaling.rows[row * job->rescaling.row_step];
        if (job->row_words > 0) {
            float *to = rows->room + i * job->row_words;
            w->matrix.format->prepare_row(
                &(nd_row){integers, x->dtype, w->depth, .quantization = quantization}, to);
            integers = to;
        }
        rows->starts[i] = integers;
        rows->totals[i] = w->has_zero_points
                              ? w->matrix.format->row_total(integers, w->depth,
                                                            quantization.zero_point + job->rescaling.shift)
                              : 0;
    }
}

/* For a job that has its weights, its rescaling and its outputs. */
static bd_status multiply_rows(nd_int8_job *job, const nd_array *x, size_t row_count, const nd_array *out,
                               bd_error *err)
{
    const nd_packed *w = job->weights;
    assert(w->matrix.format->finish);
    int64_t rows = 0;
    BD_TRY(nd_count_rows(x, w->depth, out, w->matrix.columns, &rows, err));
    BD_TRY(nd_check_dense("the input", x, ND_BYTE_TYPES | ND_TYPE(ND_F32), nd_count(x), err));
    if (row_count != 1 && row_count != (size_t)rows)
        return bd_fail(err, BD_INVALID, "%zu scales and zero points do not suit an input of shape %s",
                       row_count, nd_shape_text(&x->shape).text);
    job->find_rows = prepare_rows;
    job->source = x;
    job->row_words = is_ready(w, x) ? 0 : w->matrix.format->row_words(&w->matrix);
    return nd_count(out) > 0 ? nd_int8_job_run(job, rows, err) : BD_OK;
}

static bd_status multiply(const nd_packed *w, const nd_array *x, const nd_quantization *rows,
                          size_t row_count, const nd_epilogue *epilogue, const nd_array *out, bd_error *err)
{
    BD_TRY(nd_check_dense("the output", out, ND_TYPE(ND_I32) | ND_TYPE(ND_F32), nd_count(out), err));
    nd_int8_job job = {w, .rescaling = {rows, row_count > 1, x->dtype == ND_I8 ? -INT8_MIN : 0},
                       .keeps_integers = out->dtype == ND_I32, .output = {out->data, w->matrix.columns}};
    if (!job.keeps_integers)
        BD_TRY(nd_output_from(out, epilogue, &job.output, err));
    return multiply_rows(&job, x, row_count, out, err);
}

bd_status nd_matmul_int8(const nd_packed *weights, const nd_array *x, const nd_quantization *rows,
                         size_t row_count, const nd_epilogue *epilogue, const nd_array *out, nd_context *ctx)
{
    return ND_PROFILED(multiply(weights, x, rows, row_count, epilogue, out, ctx->err), ctx, "nn",
                       "int8_product", .in = {x}, .out = out);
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

static bd_status run_layer(const nd_packed *weights, const nd_array *x, const nd_int8_layer *layer,
                           const nd_epilogue *epilogue, const nd_array *out, bd_error *err)
{
    nd_int8_job job = {weights};
    BD_TRY(nd_check_dense("the input", x, ND_LAYER_TYPES, nd_count(x), err));
    BD_TRY(nd_int8_job_describe(&job, layer, epilogue, out, err));
    return multiply_rows(&job, x, 1, out, err);
}

bd_status nd_matmul_int8_layer(const nd_packed *weights, const nd_array *x, const nd_int8_layer *layer,
                               const nd_epilogue *epilogue, const nd_array *out, nd_context *ctx)
{
    return ND_PROFILED(run_layer(weights, x, layer, epilogue, out, ctx->err), ctx, "nn", "int8_product",
                       .in = {x}, .out = out);
}
