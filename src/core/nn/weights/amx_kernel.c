/* Rows times a packed matrix of bfloat16 or bytes, in AMX's registers: four of sums, two of rows and two of
 * a panel's weights. A sum takes its products 16 words at a time whatever its neighbours, so its bits are
 * always the same. */
#include <assert.h>

#include "core/nn/weights/passes_kernel.h"

#if VEC_HAS_AMX

#include "core/simd/amx.h"

enum {
    BAND_ROWS = 2 * AMX_SIDE,
    SIDE_BYTES = sizeof(float[AMX_SIDE]),
    PANEL_ROW_BYTES = sizeof(float[PANEL_WIDTH]),
    CHUNK_BYTES = 512 << 10, /* of weights, which stay in the second-level cache while the bands go by */
    MAX_AHEAD = 16,          /* cache lines fetched in a step */
};

enum {
    UPPER_LEFT,
    UPPER_RIGHT,
    LOWER_LEFT,
    LOWER_RIGHT,
    UPPER_ROWS,
    LOWER_ROWS,
    LEFT_WEIGHTS,
    RIGHT_WEIGHTS,
};

/* What one step takes of a band's rows. */
typedef vec band_step[BAND_ROWS];

/* A band times a panel. Its rows go to the output a few at a time, during the steps of the next. */
typedef struct tile {
    _Alignas(64) float sums[BAND_ROWS][PANEL_WIDTH];
    nd_output output;
    int64_t rows, columns, rows_done;
} tile;

typedef struct pass {
    int64_t depth, steps;
    int64_t rows_in_step; /* of the waiting tile */
    limits clip;
    uintptr_t ahead;
    int64_t lines_ahead;
    tile waiting;
} pass;

/* Copies rows side by side, with zeros after their last word and after the last of them. */
static void gather_band(const float *const *rows, int64_t count, const run *runs, const run *runs_end,
                        int64_t depth, band_step *band)
{
    for (int64_t row = 0; depth % AMX_SIDE != 0 && row < count; row++)
        band[depth / AMX_SIDE][row] = vec_set(0);
    for (int64_t step = 0; step * AMX_SIDE < depth; step++)
        for (int64_t row = count; row % AMX_SIDE != 0; row++)
            band[step][row] = vec_set(0);
    for (int64_t done = 0; runs < runs_end; runs++) {
        for (int64_t at = runs->offset, end = at + runs->length, words; at < end;
             at += words, done += words) {
            words = BD_MIN(end - at, AMX_SIDE - done % AMX_SIDE);
            float *to = (float *)band[done / AMX_SIDE] + done % AMX_SIDE;
            for (int64_t row = 0; row < count; row++)
                vec_store_up_to(to + row * AMX_SIDE, words, vec_load_up_to(rows[row] + at, words));
        }
    }
}

VEC_INLINE void finish_rows(bool is_bf16, pass *p, int64_t count)
{
    tile *t = &p->waiting;
    const nd_output out = t->output; /* a copy that the stores cannot alias */
    const limits clip = p->clip;
    int64_t first = t->rows_done, end = BD_MIN(first + count, t->rows), columns = t->columns;
    t->rows_done = end;
    UNROLLED
    for (int64_t i = 0; i < PANEL_WIDTH; i += VEC_LANES) {
        for (int64_t row = first; row < end && i < columns; row++) {
            vec sums = vec_load(&t->sums[row][i]);
            if (is_bf16) {
                store_sums(&out, clip, row, i, columns - i, sums + load_bias(&out, i, columns - i));
                continue;
            }
            if (out.addend)
                sums = (vec)((uvec)sums +
                             (uvec)vec_load_up_to(out.addend + row * out.addend_stride + i, columns - i));
            vec_store_up_to(out.data + row * out.stride + i, columns - i, sums);
        }
    }
}

#define ADD_PRODUCTS(is_bf16, sums, rows, weights)                                                           \
    do {                                                                                                     \
        if (is_bf16)                                                                                         \
            AMX_DOT_HALVES(sums, rows, weights);                                                             \
        else                                                                                                 \
            AMX_DOT_QUADS(sums, rows, weights);                                                              \
    } while (0)

VEC_INLINE void add_step(bool is_bf16, bool is_tall, const vec *rows, const char *weights)
{
    AMX_LOAD(UPPER_ROWS, rows, SIDE_BYTES);
    AMX_STREAM(LEFT_WEIGHTS, weights, PANEL_ROW_BYTES);
    ADD_PRODUCTS(is_bf16, UPPER_LEFT, UPPER_ROWS, LEFT_WEIGHTS);
    AMX_STREAM(RIGHT_WEIGHTS, weights + SIDE_BYTES, PANEL_ROW_BYTES);
    ADD_PRODUCTS(is_bf16, UPPER_RIGHT, UPPER_ROWS, RIGHT_WEIGHTS);
    if (is_tall) {
        AMX_LOAD(LOWER_ROWS, rows + AMX_SIDE, SIDE_BYTES);
        ADD_PRODUCTS(is_bf16, LOWER_LEFT, LOWER_ROWS, LEFT_WEIGHTS);
        ADD_PRODUCTS(is_bf16, LOWER_RIGHT, LOWER_ROWS, RIGHT_WEIGHTS);
    }
}

/* Leaves the sums in the registers, and no tile waiting. */
VEC_INLINE void add_panel(bool is_bf16, pass *p, bool is_tall, band_step *band, const char *weights)
{
    AMX_ZERO(UPPER_LEFT);
    AMX_ZERO(UPPER_RIGHT);
    AMX_ZERO(LOWER_LEFT);
    AMX_ZERO(LOWER_RIGHT);
    _Alignas(64) char padded[AMX_SIDE * PANEL_ROW_BYTES];
    for (int64_t step = 0; step < p->steps; step++, weights += sizeof padded) {
        size_t left = (size_t)(p->depth - step * AMX_SIDE) * PANEL_ROW_BYTES;
        if (left < sizeof padded) {
            memcpy(padded, weights, left);
            memset(padded + left, 0, sizeof padded - left);
        }
        add_step(is_bf16, is_tall, band[step], left < sizeof padded ? padded : weights);
        for (int64_t line = 0; line < p->lines_ahead; line++, p->ahead += SIDE_BYTES)
            __builtin_prefetch((const void *)p->ahead, 0, 2); // NOLINT(performance-no-int-to-ptr)
        if (p->waiting.rows_done < p->waiting.rows)
            finish_rows(is_bf16, p, p->rows_in_step);
    }
}

VEC_INLINE void store_registers(bool is_tall, float *to, int64_t stride)
{
    int64_t row_bytes = stride * (int64_t)sizeof(float);
    AMX_STORE(UPPER_LEFT, to, row_bytes);
    AMX_STORE(UPPER_RIGHT, to + AMX_SIDE, row_bytes);
    if (is_tall) {
        AMX_STORE(LOWER_LEFT, to + AMX_SIDE * stride, row_bytes);
        AMX_STORE(LOWER_RIGHT, to + AMX_SIDE * stride + AMX_SIDE, row_bytes);
    }
}

VEC_INLINE void store_tile(bool is_bf16, pass *p, nd_output output, int64_t rows, int64_t columns)
{
    if (!is_bf16 && !output.addend && rows % AMX_SIDE == 0 && columns == PANEL_WIDTH) {
        store_registers(rows > AMX_SIDE, output.data, output.stride);
        return;
    }
    tile *t = &p->waiting;
    store_registers(rows > AMX_SIDE, t->sums[0], PANEL_WIDTH);
    t->output = output;
    t->rows = rows;
    t->columns = columns;
    t->rows_done = 0;
}

VEC_INLINE void multiply_pass(bool is_bf16, const nd_block *block, int64_t first_word, nd_matrix_row at,
                              const nd_output *output)
{
    band_step band[ND_PASS_DEPTH / AMX_SIDE];
    run runs[ND_PASS_DEPTH];
    const run *runs_end = list_runs(block, first_word, at.rows_left, runs);
    pass p;
    p.depth = at.rows_left;
    p.steps = bd_ceil_div(p.depth, AMX_SIDE);
    assert(p.steps > 0 && output->data);
    p.rows_in_step = bd_ceil_div(BAND_ROWS, p.steps);
    p.clip =
        limits_of(first_word + p.depth == block->matrix.depth ? &output->activation : &(nd_activation){0});
    p.waiting.rows = p.waiting.rows_done = 0;
    p.ahead = block->prefetch.start;

    int64_t columns = block->end_column - block->first_column;
    int64_t panel_bytes = p.depth * PANEL_ROW_BYTES, chunk = CHUNK_BYTES / panel_bytes * PANEL_WIDTH;
    int64_t bands = bd_ceil_div(block->row_count, BAND_ROWS);
    const char *weights = (const char *)((const float *)block->matrix.data + at.start) +
                          block->first_column / PANEL_WIDTH * panel_bytes;
    for (int64_t first = 0; first < columns; first += chunk) {
        int64_t end = BD_MIN(first + chunk, columns), panels = bd_ceil_div(end - first, PANEL_WIDTH);
        int64_t bytes_ahead = block->prefetch.bytes;
        if (bytes_ahead == 0) {
            bytes_ahead = panels * panel_bytes;
            p.ahead = (uintptr_t)weights + (uintptr_t)bytes_ahead;
        }
        p.lines_ahead = BD_MIN(bd_ceil_div(bytes_ahead, bands * panels * p.steps * SIDE_BYTES), MAX_AHEAD);
        for (int64_t row = 0; row < block->row_count; row += BAND_ROWS) {
            int64_t rows = BD_MIN(block->row_count - row, BAND_ROWS);
            gather_band(block->rows + row, rows, runs, runs_end, p.depth, band);
            for (int64_t panel = 0, column = first; panel < panels; panel++, column += PANEL_WIDTH) {
                add_panel(is_bf16, &p, rows > AMX_SIDE, band, weights + panel * panel_bytes);
                store_tile(is_bf16, &p, nd_output_at(output, row, column), rows,
                           BD_MIN(end - column, PANEL_WIDTH));
            }
        }
        weights += panels * panel_bytes;
    }
    if (p.waiting.rows_done < p.waiting.rows)
        finish_rows(is_bf16, &p, BAND_ROWS);
}

VEC_INLINE void multiply(bool is_bf16, const nd_block *block)
{
    static _Thread_local bool is_configured;
    if (!is_configured)
        amx_configure();
    is_configured = true;

    nd_output output = block->output;
    for (int64_t done = 0; done < block->matrix.depth;) {
        nd_matrix_row at = nd_matrix_find_row(&block->matrix, done, PANEL_WIDTH);
        multiply_pass(is_bf16, block, done, at, &output);
        done += at.rows_left;
        output = next_pass_of(output);
    }
}

void KERNEL(nd_amx_multiply_bf16)(const nd_block *block)
{
    multiply(true, block);
}

void KERNEL(nd_amx_multiply_int8)(const nd_block *block)
{
    multiply(false, block);
}

#endif
