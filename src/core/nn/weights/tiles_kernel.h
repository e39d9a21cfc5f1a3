/* src/core/nn/weights/tiles_kernel.h: rows times a packed matrix, a tile of sums at a time in registers.
 * Whatever the shape of its tile, a sum starts from its bias and takes its products in order, so its bits are
 * always the same.
 *
 * A format includes this once it has defined the constants TERMS, ELEMENT_BYTES and GIVES_FLOATS, and two
 * macros that give a vec: LOAD_ELEMENTS(p), which widens each element to 4 bytes, and ADD_PRODUCT(sum, row,
 * elements). */
#pragma once

#include "core/nn/weights/passes_kernel.h"

#ifndef MOST_STEPS
#define MOST_STEPS 4
#endif

enum {
    MAX_SUMS = VEC_REGISTERS * 3 / 4,
    MAX_VECTORS = 8, /* across a tile */
    TALL_ROWS = 10,  /* of a narrow tile, whose few sums would otherwise wait for each other */
    /* Of the inner loop, unrolled. Where a product takes several instructions it gains little but
     * size. */
    STEPS = VEC_IS_BASELINE ? 1 : MOST_STEPS,
    CACHE_LINE = 64,
    MAX_AHEAD = VEC_LANES < 16 ? CACHE_LINE : 2 * CACHE_LINE, /* bytes fetched in those steps */
    LONG_PANEL = sizeof(float[48][PANEL_WIDTH]), /* takes long enough to fetch a tile's output meanwhile */
};

/* One pass over a strip of columns as wide as a tile, for all the rows of a block. */
typedef struct strip {
    const float *const *rows;
    const run *runs, *runs_end;
    int64_t *offsets, *offsets_end; /* the runs, element by element, for a narrow tile */
    const char *weights;
    int64_t panel_bytes;
    int64_t columns;
    nd_output output;
    bool clips;
    limits clip;
    /* The weights of the next strip come from far away, so they are fetched bit by bit during this one. */
    uintptr_t ahead, ahead_step;
} strip;

/* The constants that a tile's code is made for. */
typedef struct tiling {
    int rows, vectors;
} tiling;

typedef vec tile_sums[TALL_ROWS][MAX_VECTORS];

VEC_INLINE void add_products(tiling t, tile_sums sums, const float *const *rows, int64_t at,
                             const char *weights, int64_t panel_bytes)
{
    vec right[MAX_VECTORS];
    UNROLLED
    for (int v = 0; v < t.vectors; v++) {
        const void *p = weights + v / 2 * panel_bytes + (int64_t)(v % 2) * ELEMENT_BYTES * VEC_LANES;
        right[v] = LOAD_ELEMENTS(p);
    }
    UNROLLED
    for (int r = 0; r < t.rows; r++) {
        vec left = TERMS == 1 ? vec_set(rows[r][at]) : vec_broadcast(rows[r] + at);
        UNROLLED
        for (int v = 0; v < t.vectors; v++)
            sums[r][v] = ADD_PRODUCT(sums[r][v], left, right[v]);
    }
}

VEC_INLINE void add_runs(tiling t, tile_sums sums, strip *s, int64_t first_row)
{
    const float *rows[ND_TILE_ROWS];
    UNROLLED
    for (int r = 0; r < t.rows; r++)
        rows[r] = s->rows[first_row + r];
    const int64_t step_bytes = (int64_t)PANEL_WIDTH * ELEMENT_BYTES;
    const char *weights = s->weights;
    uintptr_t ahead = s->ahead;
    for (const run *piece = s->runs; piece < s->runs_end; piece++) {
        int64_t at = piece->offset;
        int64_t end = at + piece->length;
        for (; at <= end - STEPS; at += STEPS, weights += STEPS * step_bytes, ahead += s->ahead_step) {
            __builtin_prefetch((const void *)ahead, 0, 2); // NOLINT(performance-no-int-to-ptr)
            if (MAX_AHEAD > CACHE_LINE)
                __builtin_prefetch((const void *)(ahead + CACHE_LINE), 0,
                                   2); // NOLINT(performance-no-int-to-ptr)
            UNROLLED
            for (int step = 0; step < STEPS; step++)
                add_products(t, sums, rows, at + step, weights + step * step_bytes, s->panel_bytes);
        }
        for (; at < end; at++, weights += step_bytes)
            add_products(t, sums, rows, at, weights, s->panel_bytes);
    }
    s->ahead = ahead;
}

/* With so few products for each element, the start of a short run would cost as much as the run. */
VEC_INLINE bool is_narrow(int64_t vectors)
{
    return TERMS == 1 && ELEMENT_BYTES == sizeof(float) && vectors == 1;
}

VEC_INLINE void add_elements(tiling t, tile_sums sums, const strip *s, int64_t first_row)
{
    const float *rows[TALL_ROWS];
    UNROLLED
    for (int r = 0; r < t.rows; r++)
        rows[r] = s->rows[first_row + r];
    const float *weights = (const float *)s->weights;
    for (const int64_t *at = s->offsets, *end = s->offsets_end; at < end; at++, weights += PANEL_WIDTH) {
        vec right = vec_load(weights);
        int64_t offset = *at;
        UNROLLED
        for (int r = 0; r < t.rows; r++)
            sums[r][0] = vec_add_product_at(sums[r][0], rows[r] + offset, right);
    }
}

/* Only the last vector of a tile can be short. */
VEC_INLINE int64_t lanes_of(tiling t, int v, int64_t columns)
{
    return v + 1 < t.vectors ? VEC_LANES : columns - (int64_t)v * VEC_LANES;
}

VEC_INLINE void store_tile(tiling t, tile_sums sums, const strip *s, int64_t row, int64_t columns)
{
    const nd_output *output = &s->output;
    if (output->addend) {
        const float *addend = output->addend + row * output->addend_stride;
        UNROLLED
        for (int r = 0; r < t.rows; r++, addend += output->addend_stride) {
            UNROLLED
            for (int v = 0; v < t.vectors; v++) {
                vec more = vec_load_up_to(addend + (int64_t)v * VEC_LANES, lanes_of(t, v, columns));
                sums[r][v] = GIVES_FLOATS ? sums[r][v] + more : (vec)((uvec)sums[r][v] + (uvec)more);
            }
        }
    }
    bool clips = GIVES_FLOATS && s->clips;
    limits clip = s->clip;
    int64_t stride = output->stride;
    float *out = output->data + row * stride;
    UNROLLED
    for (int r = 0; r < t.rows; r++, out += stride) {
        UNROLLED
        for (int v = 0; v < t.vectors; v++)
            vec_store_up_to(out + (int64_t)v * VEC_LANES, lanes_of(t, v, columns),
                            clips ? vec_clamp(sums[r][v], vec_set(clip.low), vec_set(clip.high))
                                  : sums[r][v]);
    }
}

VEC_INLINE void fetch_tile(tiling t, const float *data, int64_t row, int64_t stride)
{
    UNROLLED
    for (int r = 0; r < t.rows; r++) {
        UNROLLED
        for (int column = 0; column < t.vectors * VEC_LANES; column += CACHE_LINE / sizeof(float))
            __builtin_prefetch(data + (row + r) * stride + column);
    }
}

VEC_INLINE void multiply_tiles(tiling t, strip *s, int64_t row, int64_t end_row)
{
    for (; row < end_row; row += t.rows) {
        tile_sums sums;
        UNROLLED
        for (int v = 0; v < t.vectors; v++) {
            vec bias = load_bias(&s->output, (int64_t)v * VEC_LANES, lanes_of(t, v, s->columns));
            UNROLLED
            for (int r = 0; r < t.rows; r++)
                sums[r][v] = bias;
        }
        if (GIVES_FLOATS && s->panel_bytes >= LONG_PANEL) {
            fetch_tile(t, s->output.data, row, s->output.stride);
            if (s->output.addend)
                fetch_tile(t, s->output.addend, row, s->output.addend_stride);
        }
        if (is_narrow(t.vectors))
            add_elements(t, sums, s, row);
        else
            add_runs(t, sums, s, row);
        if (GIVES_FLOATS && s->columns == (int64_t)t.vectors * VEC_LANES)
            store_tile(t, sums, s, row, (int64_t)t.vectors * VEC_LANES);
        else
            store_tile(t, sums, s, row, s->columns);
    }
}

typedef void tiles_fn(strip *s, int64_t row, int64_t end_row);

/* Every tile is 1, 2, 4 or 8 vectors wide. Those with too many sums for the registers stay empty. */
#define EACH_WIDTH(X, rows) X(rows, 1) X(rows, 2) X(rows, 4) X(rows, 8)
#define EACH_TILE(X)                                                                                         \
    EACH_WIDTH(X, 1) EACH_WIDTH(X, 2) EACH_WIDTH(X, 3) EACH_WIDTH(X, 4) EACH_WIDTH(X, 5) EACH_WIDTH(X, 6)
#define DEFINE_TILE(rows, vectors)                                                                           \
    static void tiles_##rows##x##vectors(strip *s, int64_t row, int64_t end_row)                             \
    {                                                                                                        \
        if ((rows) * (vectors) <= MAX_SUMS)                                                                  \
            multiply_tiles((tiling){rows, vectors}, s, row, end_row);                                        \
    }
#define NAME_TILE(rows, vectors) [rows][vectors] = tiles_##rows##x##vectors,

EACH_TILE(DEFINE_TILE)
static tiles_fn *const tiles[ND_TILE_ROWS + 1][MAX_VECTORS + 1] = {EACH_TILE(NAME_TILE)};

/* The last 33 to 48 columns of floats would otherwise end in a narrow tile, at half the speed. */
VEC_INLINE bool takes_three_vectors(int64_t height, int64_t columns)
{
    return VEC_LANES == 16 && is_narrow(1) && height == ND_TILE_ROWS && bd_ceil_div(columns, VEC_LANES) == 3;
}

static __attribute__((noinline)) void multiply_three_vectors(strip *s, int64_t tall_rows, int64_t rows)
{
    if (!takes_three_vectors(ND_TILE_ROWS, (int64_t)3 * VEC_LANES)) /* never called for this format */
        return;
    multiply_tiles((tiling){ND_TILE_ROWS, 3}, s, 0, tall_rows);
    multiply_tiles((tiling){ND_TILE_ROWS - 1, 3}, s, tall_rows, rows);
}

static int64_t *list_offsets(const strip *s, int64_t *list)
{
    for (const run *piece = s->runs; piece < s->runs_end; piece++)
        for (int64_t at = piece->offset, end = at + piece->length; at < end; at++)
            *list++ = at;
    return list;
}

static __attribute__((noinline)) void multiply_narrow(strip *s, int64_t rows)
{
    if (!is_narrow(1)) /* never called for this format, whose tiles could not be so tall */
        return;
    s->offsets_end = list_offsets(s, s->offsets);
    int64_t done = rows / TALL_ROWS * TALL_ROWS;
    multiply_tiles((tiling){TALL_ROWS, 1}, s, 0, done);
    for (int64_t height; done < rows; done += height) {
        height = BD_MIN(rows - done, ND_TILE_ROWS);
        tiles[height][1](s, done, done + height);
    }
}

VEC_INLINE void multiply_pass(const nd_block *block, strip *s, const nd_output *output)
{
    /* Tiles of nearly equal height, as a very low one cannot keep the multipliers busy. */
    int64_t tile_count = bd_ceil_div(block->row_count, ND_TILE_ROWS);
    int64_t height = bd_ceil_div(block->row_count, tile_count);
    int64_t tall_rows = (block->row_count - tile_count * (height - 1)) * height;
    int64_t columns = block->end_column - block->first_column;
    int64_t vectors = MAX_VECTORS;
    for (int64_t column = 0; column < columns; column += s->columns) {
        while (vectors * height > MAX_SUMS || (vectors - 1) * VEC_LANES >= columns - column)
            vectors /= 2;
        if (takes_three_vectors(height, columns - column))
            vectors = 3;
        int64_t strip_bytes = (vectors + 1) / 2 * s->panel_bytes;
        uint32_t round_bytes = (uint32_t)(STEPS * vectors * VEC_LANES * ELEMENT_BYTES);
        s->columns = BD_MIN(vectors * VEC_LANES, columns - column);
        s->output = nd_output_at(output, 0, column);
        if (block->prefetch.bytes == 0) {
            s->ahead = (uintptr_t)s->weights + (uintptr_t)strip_bytes;
            s->ahead_step = BD_MIN(round_bytes / (uint32_t)tile_count + 1, CACHE_LINE);
        } else if (column == 0) {
            int64_t rounds = tile_count * bd_ceil_div(columns, s->columns) * block->matrix.depth / STEPS;
            s->ahead_step = (uintptr_t)BD_MIN(block->prefetch.bytes / (rounds + 1) + 1, MAX_AHEAD);
        }
        if (is_narrow(vectors)) {
            multiply_narrow(s, block->row_count);
        } else if (vectors == 3) {
            multiply_three_vectors(s, tall_rows, block->row_count);
        } else {
            tiles[height][vectors](s, 0, tall_rows);
            if (tall_rows < block->row_count)
                tiles[height - 1][vectors](s, tall_rows, block->row_count);
        }
        s->weights += strip_bytes;
    }
}

/* Of the activation, it only clips. */
VEC_INLINE void multiply_in_vectors(const nd_block *block)
{
    run runs[ND_PASS_DEPTH];
    int64_t offsets[ND_PASS_DEPTH];
    nd_output output = block->output;
    strip s;
    s.ahead = block->prefetch.start;
    int64_t done = 0;
    do {
        nd_matrix_row at = nd_matrix_find_row(&block->matrix, done, PANEL_WIDTH);
        int64_t start = at.start + block->first_column / PANEL_WIDTH * at.panel_stride;
        s.rows = block->rows;
        s.runs = runs;
        s.offsets = offsets;
        s.runs_end = list_runs(block, done, at.rows_left, runs);
        s.weights = (const char *)block->matrix.data + start * ELEMENT_BYTES;
        s.panel_bytes = at.panel_stride * ELEMENT_BYTES;
        done += at.rows_left;
        s.clip = limits_of(&output.activation);
        s.clips = done == block->matrix.depth && (s.clip.low != -INFINITY || s.clip.high != INFINITY);
        multiply_pass(block, &s, &output);
        output = next_pass_of(output);
    } while (done < block->matrix.depth);
}

VEC_INLINE void finish_activation(const nd_block *block)
{
    if (needs_second_pass(&block->output.activation))
        KERNEL(nd_activate)(&block->output, 0, block->row_count, block->end_column - block->first_column);
}

/* The first members of the format's nd_format. */
#define FORMAT_LAYOUT .panel_width = PANEL_WIDTH, .terms = TERMS, .element_bytes = ELEMENT_BYTES
