/* Codes of 2, 4 or 8 bits with a scale for each block. Many rows share a pass over a strip that is widened
 * into the first-level cache for the float32 tiles. A few rows widen it in registers, and get the same bits.
 */
#include "core/nn/weights/blockwise_layout.h"
#include "core/nn/weights/passes_kernel.h"
#include "core/simd/lookup.h"

enum {
    VECTORS = 2 * ND_STRIP_PANELS,
    STRIP_WIDTH = VECTORS * VEC_LANES,
    PASS_DEPTH = 1024 / VEC_LANES, /* 16 KiB of floats */
    FEW_ROWS = VEC_REGISTERS >= 32 ? 3 : 1,
};

/* The constants that a loop's code is made for. */
typedef struct decoding {
    int bits;
    bool looks_up;
    int rows; /* multiplied in registers; 0 to store the weights instead */
} decoding;

typedef struct pass {
    const nd_blockwise_data *data;
    int64_t first_column, first_row, depth;
    const float *const *rows;
    nd_output output;
    float *widened;
} pass;

typedef vec row_sums[FEW_ROWS][VECTORS];

typedef struct block_grid {
    vec scales[VECTORS], offsets[VECTORS];
} block_grid;

VEC_INLINE block_grid load_grid(const pass *p, int64_t block)
{
    const nd_blockwise_data *data = p->data;
    int64_t at = p->first_column * data->block_count + block * STRIP_WIDTH;
    block_grid grid;
    UNROLLED
    for (int v = 0; v < VECTORS; v++, at += VEC_LANES) {
        vec zero_point =
            data->zero_points ? vec_load(data->zero_points + at) : vec_set(data->common_zero_point);
        grid.scales[v] = vec_load(data->scales + at);
        grid.offsets[v] = -zero_point * grid.scales[v];
    }
    return grid;
}

/* The first `count` codes of a row of words, which are the pass's rows from `row` on. */
VEC_INLINE void take_words(decoding d, const pass *p, const block_grid *grid, const uint32_t *from,
                           int64_t row, int count, row_sums sums)
{
    const float *levels = p->data->levels;
    float *widened = p->widened + row * PANEL_WIDTH;
    int64_t panel_stride = p->depth * PANEL_WIDTH;
    const int per_word = 32 / d.bits;
    uvec words[VECTORS];
    UNROLLED
    for (int64_t v = 0; v < VECTORS; v++)
        words[v] = (uvec)vec_load((const float *)from + v * VEC_LANES);
    UNROLLED
    for (int64_t i = 0; i < per_word; i++) {
        if (i >= count)
            break;
        UNROLLED
        for (int64_t v = 0; v < VECTORS; v++) {
            uvec codes = words[v] >> (int)(i * d.bits);
            vec level =
                d.looks_up ? vec_look_up(levels, codes) : vec_from_ints((ivec)(codes & ((1U << d.bits) - 1)));
            vec weights = vec_fma(level, grid->scales[v], grid->offsets[v]);
            if (d.rows == 0)
                vec_store(widened + v / 2 * panel_stride + i * PANEL_WIDTH + v % 2 * VEC_LANES, weights);
            UNROLLED
            for (int r = 0; r < d.rows; r++)
                sums[r][v] =
                    vec_add_product(sums[r][v], vec_set(p->rows[r][p->first_row + row + i]), weights);
        }
    }
}

VEC_INLINE void take_pass(decoding d, const pass *given, row_sums sums)
{
    const pass p = *given; /* which the stores cannot change */
    const int per_word = 32 / d.bits;
    int64_t word_row = p.first_row / per_word, block_words = p.data->block_words;
    const uint32_t *words = p.data->words + p.first_column * p.data->word_rows + word_row * STRIP_WIDTH;
    for (int64_t row = 0, block = word_row / block_words; row < p.depth; block++) {
        block_grid grid = load_grid(&p, block);
        int64_t end = BD_MIN((block + 1) * block_words * per_word - p.first_row, p.depth);
        for (; end - row >= per_word; row += per_word, words += STRIP_WIDTH)
            take_words(d, &p, &grid, words, row, per_word, sums);
        if (row < end)
            take_words(d, &p, &grid, words, row, (int)(end - row), sums);
        row = end;
    }
}

VEC_INLINE void multiply_few(decoding d, const pass *p, int64_t columns)
{
    row_sums sums;
    UNROLLED
    for (int64_t v = 0; v < VECTORS; v++) {
        int64_t left = columns - v * VEC_LANES;
        vec bias = left > 0 ? load_bias(&p->output, v * VEC_LANES, left) : vec_set(0);
        UNROLLED
        for (int r = 0; r < d.rows; r++)
            sums[r][v] = bias;
    }
    take_pass(d, p, sums);
    limits clip = limits_of(&p->output.activation);
    UNROLLED
    for (int r = 0; r < d.rows; r++) {
        UNROLLED
        for (int64_t v = 0; v < VECTORS; v++)
            if (columns > v * VEC_LANES)
                store_sums(&p->output, clip, r, v * VEC_LANES, columns - v * VEC_LANES, sums[r][v]);
    }
    if (needs_second_pass(&p->output.activation))
        KERNEL(nd_activate)(&p->output, 0, d.rows, columns);
}

VEC_INLINE void multiply_pass(int bits, bool looks_up, const pass *p, int64_t rows, int64_t columns)
{
    if (rows == 1) {
        multiply_few((decoding){bits, looks_up, 1}, p, columns);
    } else if (FEW_ROWS > 2 && rows == 2) {
        multiply_few((decoding){bits, looks_up, BD_MIN(2, FEW_ROWS)}, p, columns);
    } else if (rows == FEW_ROWS) {
        multiply_few((decoding){bits, looks_up, FEW_ROWS}, p, columns);
    } else {
        take_pass((decoding){bits, looks_up}, p, NULL);
        const nd_format *floats = &KERNEL(nd_format_f32);
        const nd_blockwise_data *data = p->data;
        int64_t next_word =
            p->first_column * data->word_rows + (p->first_row + p->depth) * bits / 32 * STRIP_WIDTH;
        floats->multiply(&(nd_block){{p->widened, p->depth, columns, floats},
                                     .end_column = columns,
                                     .rows = p->rows,
                                     .row_count = rows,
                                     .offset = p->first_row,
                                     .output = p->output,
                                     .prefetch = {(uintptr_t)(data->words + next_word),
                                                  (int64_t)PASS_DEPTH * STRIP_WIDTH / 8 * bits}});
    }
}

static void multiply_any_pass(const pass *p, int64_t rows, int64_t columns)
{
    if (p->data->bits == 8)
        multiply_pass(8, false, p, rows, columns);
    else if (p->data->bits == 2)
        multiply_pass(2, false, p, rows, columns);
    else if (VEC_LANES == 16 || p->data->has_own_levels)
        multiply_pass(4, true, p, rows, columns);
    else
        multiply_pass(4, false, p, rows, columns);
}

static void multiply(const nd_block *block)
{
    _Alignas(64) float widened[PASS_DEPTH * STRIP_WIDTH];
    int64_t depth = block->matrix.depth;
    pass p = {block->matrix.data, .rows = block->rows, .widened = widened};
    for (p.first_column = block->first_column; p.first_column < block->end_column;
         p.first_column += STRIP_WIDTH) {
        p.output = nd_output_at(&block->output, 0, p.first_column - block->first_column);
        for (p.first_row = 0; p.first_row < depth; p.first_row += p.depth) {
            p.depth = BD_MIN(PASS_DEPTH, depth - p.first_row);
            p.output.activation =
                p.first_row + p.depth == depth ? block->output.activation : (nd_activation){0};
            multiply_any_pass(&p, block->row_count, BD_MIN(STRIP_WIDTH, block->end_column - p.first_column));
            p.output = next_pass_of(p.output);
        }
    }
}

const nd_format KERNEL(nd_format_blockwise) = {.panel_width = PANEL_WIDTH, .terms = 1, .multiply = multiply};
