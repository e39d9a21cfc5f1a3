#include "core/nn/blocks.h"

#include "core/nn/common.h"
#include "core/threads/workers.h"

enum {
    BLOCK_BYTES = 192 << 10, /* of a block's rows in one pass; they stay in the second-level cache */
    LIGHT_BYTES = 256 << 10, /* of weights that stay there beside them */
    BLOCKS_PER_THREAD = 4,
    FEWEST_ROWS = 4 * ND_TILE_ROWS,  /* that make it worth reading the weights */
    GROUPED_ROWS = 8 * ND_TILE_ROWS, /* narrow groups share cache lines, which should outlast a block */
    PRODUCTS_PER_CYCLE = 16,
    SWEEP_ROWS = 2,
    SWEEP_PANELS = 4, /* the widest tile */
};

/* The size of nearly equal parts of at most `most`, as a multiple of `unit`. */
static int64_t even_part(int64_t total, int64_t most, int64_t unit)
{
    return total <= most ? total : bd_ceil_div(bd_ceil_div(total, bd_ceil_div(total, most)), unit) * unit;
}

nd_blocks nd_blocks_for(const nd_matrix *matrix, int64_t groups, int64_t rows, int panel_width)
{
    /* Fetching the weights costs about as much as three more rows. */
    int64_t work = (rows + 3) * (matrix->depth + 8) / PRODUCTS_PER_CYCLE * matrix->columns * groups;
    int64_t width = nd_parallel_width(work);
    nd_blocks b = {rows, matrix->columns, rows, matrix->columns, 1, 1, work};
    b.has_light_weights = groups == 1 && nd_matrix_bytes(matrix, panel_width) <= LIGHT_BYTES;
    if (width == 1 && rows <= FEWEST_ROWS)
        return b;

    int64_t wanted = width == 1 ? 1 : width * BLOCKS_PER_THREAD;
    int64_t most = BLOCK_BYTES / (int64_t)sizeof(float) / BD_MAX(nd_pass_depth(matrix->depth), 1);
    most = BD_MIN(most, groups > 1 && matrix->columns <= panel_width ? GROUPED_ROWS : ND_BLOCK_ROWS);
    /* Threads that share rows each read all the weights, and the other way round: cut the larger. */
    if (rows > b.columns)
        most = BD_MIN(most, BD_MAX(bd_ceil_div(rows, wanted), FEWEST_ROWS));
    b.block_rows = even_part(rows, most / ND_TILE_ROWS * ND_TILE_ROWS, ND_TILE_ROWS);
    int64_t down = bd_ceil_div(rows, b.block_rows);
    b.block_columns = nd_padded(bd_ceil_div(b.columns, bd_ceil_div(wanted, down)), 2 * panel_width);
    b.across = bd_ceil_div(b.columns, b.block_columns);
    b.count = down * b.across;
    b.block_work = work / b.count;
    return b;
}

int64_t nd_blocks_place(const nd_blocks *blocks, int64_t index, nd_block *block)
{
    int64_t first_row = index / blocks->across * blocks->block_rows;
    block->row_count = BD_MIN(blocks->block_rows, blocks->rows - first_row);
    block->first_column = index % blocks->across * blocks->block_columns;
    block->end_column = BD_MIN(block->first_column + blocks->block_columns, blocks->columns);
    return first_row;
}

nd_prefetch nd_blocks_next(const nd_blocks *blocks, const nd_block *block, const void *addend,
                           int64_t addend_row_bytes)
{
    if (!blocks->has_light_weights || blocks->across > 1 || blocks->count == 1)
        return (nd_prefetch){0};
    uintptr_t first = (uintptr_t)block->rows[0], last = (uintptr_t)block->rows[block->row_count - 1];
    int64_t addend_bytes = block->row_count * addend_row_bytes;
    if (addend && (uintptr_t)addend_bytes > last - first)
        return (nd_prefetch){(uintptr_t)addend + (uintptr_t)addend_bytes, addend_bytes};
    return (nd_prefetch){last, (int64_t)(last - first)};
}

typedef struct grid_job {
    const nd_grid_product *product;
    nd_blocks blocks;
} grid_job;

static void find_rows(const nd_grid_product *p, int64_t first, int64_t count, const float **rows)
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
    const grid_job *job = context;
    const nd_grid_product *p = job->product;
    const float *rows[ND_BLOCK_ROWS];
    nd_block block = {.rows = rows, .runs = p->runs};
    for (int64_t index = begin; index < end; index++) {
        int64_t first_row = nd_blocks_place(&job->blocks, index, &block);
        find_rows(p, first_row, block.row_count, rows);
        for (int64_t group = 0; group <= p->more_groups; group++) {
            block.matrix = nd_matrix_at(&p->matrix, group, p->kernels->panel_width);
            block.offset = group * p->group_step;
            block.output =
                nd_output_at(&p->output, first_row, group * p->matrix.columns + block.first_column);
            block.soon = nd_blocks_next(&job->blocks, &block,
                                        block.output.addend ? block.output.addend : block.output.data,
                                        p->output.stride * (int64_t)sizeof(float));
            p->kernels->multiply(&block);
        }
    }
}

/* The words of one row of halves, with room for the whole vector that ends it. */
static int64_t narrow_stride(const nd_grid_product *p)
{
    int lanes = p->kernels->panel_width / 2;
    return nd_padded(p->matrix.depth + lanes, lanes);
}

static bd_status multiply_narrow_blocks(const void *context, int64_t begin, int64_t end, void *scratch,
                                        BD_UNUSED bd_error *err)
{
    const grid_job *job = context;
    const nd_grid_product *p = job->product;
    const float *rows[ND_BLOCK_ROWS];
    nd_block block = {p->matrix, .rows = rows};
    for (int64_t index = begin; index < end; index++) {
        int64_t first_row = nd_blocks_place(&job->blocks, index, &block);
        if (index == begin || block.first_column == 0) {
            find_rows(p, first_row, block.row_count, rows);
            for (int64_t i = 0; i < block.row_count; i++) {
                float *halves = (float *)scratch + i * narrow_stride(p);
                p->kernels->narrow_row(rows[i], &p->runs, p->depth, halves);
                rows[i] = halves;
            }
        }
        block.output = nd_output_at(&p->output, first_row, block.first_column);
        p->kernels->multiply(&block);
    }
    return BD_OK;
}

static bool should_sweep_back(const nd_grid_product *product, const nd_blocks *blocks)
{
    if (!product->sweeps_back || blocks->count > 1 || blocks->rows > SWEEP_ROWS)
        return false;
    bool back = atomic_load_explicit(product->sweeps_back, memory_order_relaxed);
    atomic_store_explicit(product->sweeps_back, !back, memory_order_relaxed);
    return back;
}

static void sweep_back(grid_job *job)
{
    nd_blocks *blocks = &job->blocks;
    blocks->block_columns = (int64_t)SWEEP_PANELS * job->product->kernels->panel_width;
    blocks->count = blocks->across = bd_ceil_div(blocks->columns, blocks->block_columns);
    for (int64_t index = blocks->count; index > 0; index--)
        multiply_blocks(job, index - 1, index);
}

bd_status nd_grid_multiply(const nd_grid_product *product, bd_error *err)
{
    int64_t rows = product->size[0] * product->size[1] * product->size[2];
    if (rows == 0 || product->matrix.columns == 0)
        return BD_OK;
    grid_job job = {product, nd_blocks_for(&product->matrix, 1 + product->more_groups, rows,
                                           product->kernels->panel_width)};
    if (product->matrix.element == ND_BF16X2)
        return nd_parallel_with_scratch(job.blocks.count, job.blocks.block_work,
                                        (size_t)(job.blocks.block_rows * narrow_stride(product)) *
                                            sizeof(float),
                                        multiply_narrow_blocks, &job, err);
    if (should_sweep_back(product, &job.blocks))
        sweep_back(&job);
    else
        nd_parallel_for(job.blocks.count, job.blocks.block_work, multiply_blocks, &job);
    return BD_OK;
}
