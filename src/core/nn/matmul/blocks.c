#include "core/nn/matmul/jobs.h"
#include "core/threads/workers.h"
#include "core/threads/yield.h"

enum {
    BLOCK_BYTES = 192 << 10,   /* of a block's rows in one pass; they stay in the second-level cache */
    ROUNDED_BYTES = 400 << 10, /* or of whole rows, rounded to 16 bits */
    LIGHT_BYTES = 256 << 10,   /* of weights that stay there beside them */
    BLOCKS_PER_THREAD = 4,
    MIN_ROWS = 4 * ND_TILE_ROWS,     /* that make it worth reading the weights */
    GROUPED_ROWS = 8 * ND_TILE_ROWS, /* narrow groups share cache lines, which should outlast a block */
    PRODUCTS_PER_CYCLE = 16,
    PRODUCTS_PER_YIELD = 64 << 20,
};

/* The size of nearly equal parts of at most `most`, as a multiple of `unit`. */
static int64_t even_part(int64_t total, int64_t most, int64_t unit)
{
    return total <= most ? total : bd_ceil_div(bd_ceil_div(total, bd_ceil_div(total, most)), unit) * unit;
}

nd_blocks nd_blocks_for(const nd_matrix *matrix, int64_t groups, int64_t rows)
{
    int panel_width = matrix->format->panel_width;
    /* Fetching the weights costs about as much as three more rows. */
    int64_t work = (rows + 3) * (matrix->depth + 8) / PRODUCTS_PER_CYCLE * matrix->columns * groups;
    int64_t width = nd_parallel_width(work);
    nd_blocks b = {rows, matrix->columns, rows, matrix->columns, 1, 1, work};
    b.has_light_weights =
        groups == 1 &&
        matrix->depth * nd_padded(matrix->columns, panel_width) * (int64_t)sizeof(float) <= LIGHT_BYTES;
    if (width == 1 && rows <= MIN_ROWS)
        return b;

    int64_t wanted = width == 1 ? 1 : width * BLOCKS_PER_THREAD;
    int64_t most = BLOCK_BYTES / (int64_t)sizeof(float) / BD_MAX(nd_pass_depth(matrix->depth), 1);
    if (matrix->format->round_rows)
        most = BD_MAX(ROUNDED_BYTES / (int64_t)sizeof(int16_t) / matrix->depth, MIN_ROWS);
    most = BD_MIN(most, groups > 1 && matrix->columns <= panel_width ? GROUPED_ROWS : ND_BLOCK_ROWS);
    /* Threads that share rows each read all the weights, and the other way round: cut the larger. */
    if (rows > b.columns)
        most = BD_MIN(most, BD_MAX(bd_ceil_div(rows, wanted), MIN_ROWS));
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

void nd_block_multiply(const nd_block *block)
{
    const nd_format *format = block->matrix.format;
    /* Weights that come from memory cost a dozen rows or so. */
    int64_t column_products = (block->row_count + 12) * block->matrix.depth;
    int64_t columns = block->end_column - block->first_column, unit = 4 * (int64_t)format->panel_width;
    if (column_products * columns <= PRODUCTS_PER_YIELD) {
        format->multiply(block);
        return;
    }
    int64_t width = even_part(columns, BD_MAX(PRODUCTS_PER_YIELD / column_products, unit), unit);
    nd_block part = *block;
    for (int64_t done = 0; done < columns; done += width) {
        part.first_column = block->first_column + done;
        part.end_column = BD_MIN(part.first_column + width, block->end_column);
        part.output = nd_output_at(&block->output, 0, done);
        format->multiply(&part);
        nd_yield();
    }
}
