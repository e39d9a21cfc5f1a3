/* Products with float weights, in any format. */
#include "core/nn/matmul/matmul.h"

#include <assert.h>

#include "core/nn/common/checks.h"
#include "core/nn/common/scratch.h"
#include "core/nn/matmul/jobs.h"
#include "core/profiler/record.h"

enum {
    SWEEP_ROWS = 2,
    SWEEP_PANELS = 4, /* the widest tile */
};

typedef struct split_job {
    const nd_float_job *product;
    nd_blocks blocks;
} split_job;

static void find_rows(const nd_float_job *p, int64_t first, int64_t count, const float **rows)
{
    int64_t line = first / p->size[2];
    for (int64_t i = 0, x = first % p->size[2]; i < count; line++, x = 0) {
        const float *start = p->x + line / p->size[1] * p->step[0] + line % p->size[1] * p->step[1];
        int64_t end = BD_MIN(i + p->size[2] - x, count), step = p->step[2];
#pragma GCC unroll 4
        for (int64_t at = x * step; i < end; at += step)
            rows[i++] = start + at;
    }
}

static void multiply_blocks(void *context, int64_t begin, int64_t end)
{
    const split_job *job = context;
    const nd_float_job *p = job->product;
    const float *rows[ND_BLOCK_ROWS];
    nd_block block = {.rows = rows, .runs = p->runs};
    for (int64_t index = begin; index < end; index++) {
        int64_t first_row = nd_blocks_place(&job->blocks, index, &block);
        find_rows(p, first_row, block.row_count, rows);
        for (int64_t group = 0; group <= p->more_groups; group++) {
            block.matrix = nd_matrix_at(&p->matrix, group);
            block.offset = group * p->group_step;
            block.output =
                nd_output_at(&p->output, first_row, group * p->matrix.columns + block.first_column);
            block.prefetch = nd_blocks_next(&job->blocks, &block,
                                            block.output.addend ? block.output.addend : block.output.data,
                                            p->output.stride * (int64_t)sizeof(float));
            nd_block_multiply(&block);
        }
    }
}

static bd_status multiply_prepared_blocks(const void *context, int64_t begin, int64_t end, void *scratch,
                                          BD_UNUSED bd_error *err)
{
    const split_job *job = context;
    const nd_float_job *p = job->product;
    const float *rows[ND_BLOCK_ROWS];
    nd_block block = {p->matrix, .rows = rows};
    nd_row row = {NULL, ND_F32, p->depth, p->runs};
    int64_t row_words = p->matrix.format->row_words(&p->matrix);
    for (int64_t index = begin; index < end; index++) {
        int64_t first_row = nd_blocks_place(&job->blocks, index, &block);
        if (index == begin || block.first_column == 0) {
            find_rows(p, first_row, block.row_count, rows);
            for (int64_t i = 0; i < block.row_count; i++) {
                row.data = rows[i];
                rows[i] = (float *)scratch + i * row_words;
                p->matrix.format->prepare_row(&row, (float *)rows[i]);
            }
        }
        block.output = nd_output_at(&p->output, first_row, block.first_column);
        nd_block_multiply(&block);
    }
    return BD_OK;
}

static bd_status multiply_rounded_blocks(const void *context, int64_t begin, int64_t end, void *scratch,
                                         BD_UNUSED bd_error *err)
{
    const split_job *job = context;
    const nd_float_job *p = job->product;
    const float *rows[ND_BLOCK_ROWS];
    nd_block block = {p->matrix, .rows = rows, .runs = p->runs, .rounded = scratch};
    for (int64_t index = begin; index < end; index++) {
        int64_t first_row = nd_blocks_place(&job->blocks, index, &block);
        if (index == begin || block.first_column == 0) {
            find_rows(p, first_row, block.row_count, rows);
            block.output = nd_output_at(&p->output, first_row, 0);
            p->matrix.format->round_rows(&block);
        }
        block.output = nd_output_at(&p->output, first_row, block.first_column);
        block.prefetch = nd_blocks_next(&job->blocks, &block,
                                        block.output.addend ? block.output.addend : block.output.data,
                                        p->output.stride * (int64_t)sizeof(float));
        nd_block_multiply(&block);
    }
    return BD_OK;
}

static bool should_sweep_back(const nd_float_job *product, const nd_blocks *blocks)
{
    if (!product->sweeps_back || blocks->count > 1 || blocks->rows > SWEEP_ROWS)
        return false;
    bool back = atomic_load_explicit(product->sweeps_back, memory_order_relaxed);
    atomic_store_explicit(product->sweeps_back, !back, memory_order_relaxed);
    return back;
}

static void sweep_back(split_job *job)
{
    nd_blocks *blocks = &job->blocks;
    blocks->block_columns = (int64_t)SWEEP_PANELS * job->product->matrix.format->panel_width;
    blocks->count = blocks->across = bd_ceil_div(blocks->columns, blocks->block_columns);
    for (int64_t index = blocks->count; index > 0; index--)
        multiply_blocks(job, index - 1, index);
}

bd_status nd_float_job_run(const nd_float_job *product, bd_error *err)
{
    int64_t rows = product->size[0] * product->size[1] * product->size[2];
    if (rows == 0 || product->matrix.columns == 0)
        return BD_OK;
    split_job job = {product, nd_blocks_for(&product->matrix, 1 + product->more_groups, rows)};
    const nd_format *format = product->matrix.format;
    if (format->round_rows)
        return nd_parallel_with_scratch(job.blocks.count, job.blocks.block_work,
                                        format->rounded_bytes(&product->matrix, job.blocks.block_rows),
                                        multiply_rounded_blocks, &job, err);
    if (format->prepare_row) {
        size_t bytes = (size_t)(job.blocks.block_rows * format->row_words(&product->matrix)) * sizeof(float);
        return nd_parallel_with_scratch(job.blocks.count, job.blocks.block_work, bytes,
                                        multiply_prepared_blocks, &job, err);
    }
    if (should_sweep_back(product, &job.blocks))
        sweep_back(&job);
    else
        nd_parallel_for(job.blocks.count, job.blocks.block_work, multiply_blocks, &job);
    return BD_OK;
}

static bd_status multiply(const nd_packed *weights, const nd_array *x, const nd_epilogue *epilogue,
                          const nd_array *out, nd_context *ctx)
{
    const nd_matrix *matrix = &weights->matrix;
    assert(!matrix->format->finish);
    int64_t rows = 0;
    BD_TRY(nd_count_rows(x, weights->depth, out, matrix->columns, &rows, ctx->err));
    BD_TRY(nd_check_floats("the input", x, rows * weights->depth, ctx->err));
    nd_float_job product = {*matrix, weights->depth, x->data, {1, 1, rows}, {0, 0, weights->depth}};
    BD_TRY(nd_output_from(out, epilogue, &product.output, ctx->err));
    if (weights->offloaded.device || ctx->stream)
        return nd_device_product(&weights->offloaded, x, rows, epilogue, out, ctx);
    product.sweeps_back = (atomic_bool *)&weights->sweeps_back;
    return nd_float_job_run(&product, ctx->err);
}

bd_status nd_matmul_packed(const nd_packed *weights, const nd_array *x, const nd_epilogue *epilogue,
                           const nd_array *out, nd_context *ctx)
{
    return ND_PROFILED(multiply(weights, x, epilogue, out, ctx), ctx, "nn", "packed_product", .in = {x},
                       .out = out);
}
