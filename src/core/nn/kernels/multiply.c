/* Rows times a packed matrix, a tile of sums at a time in registers. Whatever the shape of its tile,
 * a sum starts from its bias and takes its products in order, so its bits are always the same. */
#include "core/nn/kernels/passes.h"

enum {
    MOST_SUMS = VEC_REGISTERS * 3 / 4,
    MOST_VECTORS = 8, /* across a tile */
    TALL_ROWS = 10,   /* of a narrow tile, whose few sums would otherwise wait for each other */
    STEPS = 4,        /* of the inner loop, unrolled */
    CACHE_LINE = 64,
    AMX_LEAST_DEPTH = 16,
    AMX_FEWEST_ROWS = 7,
    MOST_AHEAD = VEC_LANES < 16 ? CACHE_LINE : 2 * CACHE_LINE, /* bytes fetched in those steps */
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
    nd_element element;
} tiling;

typedef vec tile_sums[TALL_ROWS][MOST_VECTORS];

VEC_INLINE int64_t element_bytes(nd_element element)
{
    return element == ND_TWO_BYTES ? 2 : 4;
}

VEC_INLINE bool gives_floats(nd_element element)
{
    return element == ND_ONE_FLOAT || element == ND_BF16X2;
}

VEC_INLINE bool is_built(nd_element element)
{
    return (element != ND_I8X4_VNNI || VEC_HAS_ANY_QUADS) && (element != ND_BF16X2 || VEC_HAS_HALVES);
}

VEC_INLINE vec add_product(nd_element element, vec sum, vec left, vec right)
{
    if (element == ND_ONE_FLOAT)
        return vec_add_product(sum, left, right);
#if VEC_HAS_ANY_QUADS
    if (element == ND_I8X4_VNNI)
        return (vec)ivec_dot_any_quads((ivec)left, (ivec)right, (ivec)sum);
#endif
#if VEC_HAS_HALVES
    if (element == ND_BF16X2)
        return vec_dot_halves(left, right, sum);
#endif
    return vec_pinned((vec)(element == ND_TWO_BYTES ? ivec_dot_pairs((ivec)left, (ivec)right, (ivec)sum)
                                                    : ivec_dot_quads((ivec)left, (ivec)right, (ivec)sum)));
}

VEC_INLINE void add_products(tiling t, tile_sums sums, const float *const *rows, int64_t at,
                             const char *weights, int64_t panel_bytes)
{
    vec right[MOST_VECTORS];
    UNROLLED
    for (int v = 0; v < t.vectors; v++) {
        const void *p = weights + v / 2 * panel_bytes + v % 2 * element_bytes(t.element) * VEC_LANES;
        right[v] = t.element == ND_TWO_BYTES ? (vec)ivec_load_byte_pairs(p) : vec_load(p);
    }
    UNROLLED
    for (int r = 0; r < t.rows; r++) {
        vec left = t.element == ND_ONE_FLOAT ? vec_set(rows[r][at]) : vec_broadcast(rows[r] + at);
        UNROLLED
        for (int v = 0; v < t.vectors; v++)
            sums[r][v] = add_product(t.element, sums[r][v], left, right[v]);
    }
}

VEC_INLINE void add_runs(tiling t, tile_sums sums, strip *s, int64_t first_row)
{
    const float *rows[ND_TILE_ROWS];
    UNROLLED
    for (int r = 0; r < t.rows; r++)
        rows[r] = s->rows[first_row + r];
    const int64_t step_bytes = PANEL_WIDTH * element_bytes(t.element);
    const char *weights = s->weights;
    uintptr_t ahead = s->ahead;
    for (const run *piece = s->runs; piece < s->runs_end; piece++) {
        int64_t at = piece->offset;
        int64_t end = at + piece->length;
        for (; at <= end - STEPS; at += STEPS, weights += STEPS * step_bytes, ahead += s->ahead_step) {
            __builtin_prefetch((const void *)ahead, 0, 2); // NOLINT(performance-no-int-to-ptr)
            if (MOST_AHEAD > CACHE_LINE)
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
VEC_INLINE bool is_narrow(nd_element element, int64_t vectors)
{
    return element == ND_ONE_FLOAT && vectors == 1;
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
                sums[r][v] =
                    gives_floats(t.element) ? sums[r][v] + more : (vec)((uvec)sums[r][v] + (uvec)more);
            }
        }
    }
    bool clips = gives_floats(t.element) && s->clips;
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
        if (gives_floats(t.element) && s->panel_bytes >= LONG_PANEL) {
            fetch_tile(t, s->output.data, row, s->output.stride);
            if (s->output.addend)
                fetch_tile(t, s->output.addend, row, s->output.addend_stride);
        }
        if (is_narrow(t.element, t.vectors))
            add_elements(t, sums, s, row);
        else
            add_runs(t, sums, s, row);
        if (gives_floats(t.element) && s->columns == (int64_t)t.vectors * VEC_LANES)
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
#define DEFINE_ONE(name, rows, vectors, element)                                                             \
    static void name##_##rows##x##vectors(strip *s, int64_t row, int64_t end_row)                            \
    {                                                                                                        \
        if ((rows) * (vectors) <= MOST_SUMS && is_built(element))                                            \
            multiply_tiles((tiling){rows, vectors, element}, s, row, end_row);                               \
    }
#define DEFINE_ALL(rows, vectors)                                                                            \
    DEFINE_ONE(floats, rows, vectors, ND_ONE_FLOAT)                                                          \
    DEFINE_ONE(halves, rows, vectors, ND_BF16X2)                                                             \
    DEFINE_ONE(pairs, rows, vectors, ND_TWO_BYTES)                                                           \
    DEFINE_ONE(quads, rows, vectors, ND_FOUR_BYTES) DEFINE_ONE(any_quads, rows, vectors, ND_I8X4_VNNI)
#define NAME_ALL(rows, vectors)                                                                              \
    [rows][vectors] = {floats_##rows##x##vectors, pairs_##rows##x##vectors, quads_##rows##x##vectors,        \
                       any_quads_##rows##x##vectors, halves_##rows##x##vectors},

EACH_TILE(DEFINE_ALL)
static tiles_fn *const tiles[ND_TILE_ROWS + 1][MOST_VECTORS + 1][ND_ELEMENT_COUNT] = {EACH_TILE(NAME_ALL)};

static int64_t *list_offsets(const strip *s, int64_t *list)
{
    for (const run *piece = s->runs; piece < s->runs_end; piece++)
        for (int64_t at = piece->offset, end = at + piece->length; at < end; at++)
            *list++ = at;
    return list;
}

static __attribute__((noinline)) void multiply_narrow(strip *s, int64_t rows)
{
    s->offsets_end = list_offsets(s, s->offsets);
    int64_t done = rows / TALL_ROWS * TALL_ROWS;
    multiply_tiles((tiling){TALL_ROWS, 1, ND_ONE_FLOAT}, s, 0, done);
    for (int64_t height; done < rows; done += height) {
        height = BD_MIN(rows - done, ND_TILE_ROWS);
        tiles[height][1][ND_ONE_FLOAT](s, done, done + height);
    }
}

VEC_INLINE void multiply_pass(const nd_block *block, strip *s, const nd_output *output)
{
    nd_element element = block->matrix.element;
    /* Tiles of nearly equal height, as a very low one cannot keep the multipliers busy. */
    int64_t tile_count = bd_ceil_div(block->row_count, ND_TILE_ROWS);
    int64_t height = bd_ceil_div(block->row_count, tile_count);
    int64_t tall_rows = (block->row_count - tile_count * (height - 1)) * height;
    int64_t columns = block->end_column - block->first_column;
    int64_t vectors = MOST_VECTORS;
    for (int64_t column = 0; column < columns; column += s->columns) {
        while (vectors * height > MOST_SUMS || (vectors - 1) * VEC_LANES >= columns - column)
            vectors /= 2;
        int64_t strip_bytes = (vectors + 1) / 2 * s->panel_bytes;
        uint32_t round_bytes = (uint32_t)(STEPS * vectors * VEC_LANES * element_bytes(element));
        s->columns = BD_MIN(vectors * VEC_LANES, columns - column);
        s->output = nd_output_at(output, 0, column);
        if (block->soon.bytes == 0) {
            s->ahead = (uintptr_t)s->weights + (uintptr_t)strip_bytes;
            s->ahead_step = BD_MIN(round_bytes / (uint32_t)tile_count + 1, CACHE_LINE);
        } else if (column == 0) {
            int64_t rounds = tile_count * bd_ceil_div(columns, s->columns) * block->matrix.depth / STEPS;
            s->ahead_step = (uintptr_t)BD_MIN(block->soon.bytes / (rounds + 1) + 1, MOST_AHEAD);
        }
        if (is_narrow(element, vectors)) {
            multiply_narrow(s, block->row_count);
        } else {
            tiles[height][vectors][element](s, 0, tall_rows);
            if (tall_rows < block->row_count)
                tiles[height - 1][vectors][element](s, tall_rows, block->row_count);
        }
        s->weights += strip_bytes;
    }
}

VEC_INLINE void multiply_in_vectors(const nd_block *block)
{
    run runs[ND_PASS_DEPTH];
    int64_t offsets[ND_PASS_DEPTH];
    nd_output output = block->output;
    strip s;
    s.ahead = block->soon.start;
    int64_t done = 0;
    do {
        nd_matrix_row at = nd_matrix_find_row(&block->matrix, done, PANEL_WIDTH);
        int64_t start = at.start + block->first_column / PANEL_WIDTH * at.panel_stride;
        s.rows = block->rows;
        s.runs = runs;
        s.offsets = offsets;
        s.runs_end = list_runs(block, done, at.rows_left, runs);
        s.weights = (const char *)block->matrix.data + start * element_bytes(block->matrix.element);
        s.panel_bytes = at.panel_stride * element_bytes(block->matrix.element);
        done += at.rows_left;
        s.clip = limits_of(&output.activation);
        s.clips = done == block->matrix.depth && (s.clip.low != -INFINITY || s.clip.high != INFINITY);
        multiply_pass(block, &s, &output);
        output = next_pass_of(output);
    } while (done < block->matrix.depth);
}

/* Sums of integers are exact, so those of a few rows can be left to the vectors, which are faster there. */
VEC_INLINE bool suits_amx(const nd_block *block)
{
    const nd_matrix *m = &block->matrix;
    return m->element == ND_BF16X2 ||
           (m->element == ND_I8X4_VNNI && m->depth >= AMX_LEAST_DEPTH && block->row_count >= AMX_FEWEST_ROWS);
}

void KERNEL(nd_nn_multiply)(const nd_block *block)
{
    if (VEC_HAS_AMX && suits_amx(block) && nd_isa_current() == ND_ISA_AMX)
        KERNEL(nd_nn_multiply_in_amx)(block);
    else
        multiply_in_vectors(block);
    if (needs_second_pass(&block->output.activation))
        KERNEL(nd_nn_activate)(&block->output, 0, block->row_count, block->end_column - block->first_column);
}
