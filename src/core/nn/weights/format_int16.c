/* Weights and rows in 16-bit fixed point: see int16_kernel.h. One pass of a strip stays in the first-level
 * cache while all of a block's rows pass it, a tile at a time. */
#include "core/nn/weights/int16_kernel.h"

#if VEC_HAS_FAST_PAIRS

enum {
    STEPS_PER_FETCH = VEC_LANES < 16 ? 4 : 1,
    /* Shorter sums gain little. They tend to be an image's first, whose errors later layers magnify most. */
    MIN_DEPTH = 72,
};

/* Memory that is fetched bit by bit. */
typedef struct lookahead {
    uintptr_t at, step;
} lookahead;

VEC_INLINE void fetch_ahead(lookahead *ahead, uintptr_t steps)
{
    __builtin_prefetch((const void *)ahead->at, 0, 2); // NOLINT(performance-no-int-to-ptr)
    ahead->at += steps * ahead->step;
}

/* A strip's part of one row, from rows that are `step` apart. */
VEC_INLINE void fetch_row(lookahead *rows)
{
    UNROLLED
    for (uintptr_t at = 0; at < STRIP * sizeof(float); at += CACHE_LINE)
        __builtin_prefetch((const void *)(rows->at + at)); // NOLINT(performance-no-int-to-ptr)
    rows->at += rows->step;
}

typedef struct lookaheads {
    lookahead far; /* the next weights, or the block's `prefetch` */
    lookahead
        rows[2]; /* what the next tiles read and write. Fetched at once, it would hold up the products */
} lookaheads;

/* PASS_WORDS of a strip, for all the rows of a block. */
typedef struct pass {
    const float *words, *scales; /* the rows' */
    const float *weights;
    int64_t rows, steps, width;
    float *sums; /* [row, STRIP], in the units of the columns' scales */
    bool is_first;
    const nd_output *output; /* if the pass is the last, and the tiles are to be finished */
    const float *column_scales;
    int64_t columns;
    lookaheads ahead;
} pass;

/* The constants that a tile's code is made for. */
typedef struct tiling {
    int rows, vectors;
    bool is_fused;
} tiling;

/* They hold integers. As ivec, GCC would copy them from register to register in every step. */
typedef vec tile_sums[ND_TILE_ROWS][STRIP_VECTORS];

VEC_INLINE void add_products(tiling t, tile_sums sums, const float *words, const float *weights)
{
    vec right[STRIP_VECTORS];
    UNROLLED
    for (int64_t v = 0; v < t.vectors; v++)
        right[v] = vec_pinned(vec_load(weights + v * VEC_LANES));
    UNROLLED
    for (int64_t r = 0; r < t.rows; r++) {
        vec left = vec_broadcast(words + r * PASS_WORDS);
        UNROLLED
        for (int v = 0; v < t.vectors; v++)
            sums[r][v] = vec_add_pair_products(sums[r][v], left, right[v], t.is_fused);
    }
}

static vec zeros[ND_TILE_ROWS * STRIP_VECTORS]; /* not const, which would take room in the file */

VEC_INLINE void sum_span(tiling t, tile_sums sums, const float *words, int64_t steps, const float *weights,
                         int64_t width, lookaheads *ahead)
{
    UNROLLED
    for (int r = 0; r < t.rows; r++) {
        UNROLLED
        for (int v = 0; v < t.vectors; v++)
            sums[r][v] = vec_set(0);
    }
    const float *end = words + steps;
    int unrolled = t.rows == ND_TILE_ROWS && t.vectors == STRIP_VECTORS ? STEPS : 1;
    do {
        UNROLLED
        for (int step = 0; step < unrolled; step++, words++, weights += width) {
            if (step % STEPS_PER_FETCH == 0)
                fetch_ahead(&ahead->far, BD_MIN(unrolled, STEPS_PER_FETCH));
            if (step % 2)
                fetch_row(&ahead->rows[step / 2]);
            add_products(t, sums, words, weights);
        }
    } while (words != end);
}

VEC_INLINE void multiply_tile(tiling t, pass *p, int64_t row)
{
    lookaheads ahead = p->ahead;
    ahead.rows[0].at += (uintptr_t)row * ahead.rows[0].step;
    ahead.rows[1].at += (uintptr_t)row * ahead.rows[1].step;
    int64_t width = t.vectors == STRIP_VECTORS ? STRIP : p->width;
    float *to = p->sums + row * STRIP;
    const float *from = p->is_first ? (const float *)zeros : to;
    const float *words = p->words + row * PASS_WORDS, *scales = p->scales + row;
    for (int64_t done = 0; done < p->steps; done += SPAN_WORDS, scales += p->rows, from = to) {
        tile_sums sums;
        sum_span(t, sums, words + done, BD_MIN(p->steps - done, SPAN_WORDS), p->weights + done * width, width,
                 &ahead);
        UNROLLED
        for (int64_t r = 0; r < t.rows; r++) {
            vec scale = vec_set(scales[r]);
            UNROLLED
            for (int64_t v = 0, at = r * STRIP; v < t.vectors; v++, at += VEC_LANES)
                vec_store(to + at,
                          vec_fma(vec_from_ints((ivec)vec_pinned(sums[r][v])), scale, vec_load(from + at)));
        }
    }
    p->ahead.far.at = ahead.far.at;
}

typedef void tile_fn(pass *p, int64_t row);

/* Only the last strip can be narrow, so it gets fewer heights. AVX-512 gains nothing without VNNI. */
#define NARROW(X, fused, vectors) X(fused, 1, vectors) X(fused, 6, vectors)
#define WIDE(X, fused, vectors) NARROW(X, fused, vectors) X(fused, 2, vectors) X(fused, 4, vectors)
#if VEC_LANES == 16
#define EACH_TILE(X) NARROW(X, 1, 1) NARROW(X, 1, 2) NARROW(X, 1, 3) WIDE(X, 1, 4)
#else
#define EACH_TILE(X) NARROW(X, 0, 1) WIDE(X, 0, 2) NARROW(X, 1, 1) WIDE(X, 1, 2)
#endif
#define DEFINE_TILE(fused, rows, vectors)                                                                    \
    static void tile_##fused##_##rows##x##vectors(pass *p, int64_t row)                                      \
    {                                                                                                        \
        multiply_tile((tiling){rows, vectors, fused}, p, row);                                               \
    }
#define NAME_TILE(fused, rows, vectors) [fused][(vectors)-1][rows] = tile_##fused##_##rows##x##vectors,

EACH_TILE(DEFINE_TILE)
static tile_fn *const tiles[2][STRIP_VECTORS][ND_TILE_ROWS + 1] = {EACH_TILE(NAME_TILE)};

/* Of the activation, it only clips. */
VEC_INLINE void finish_columns(const pass *p, int64_t row, int64_t rows, int64_t column, int vectors,
                               int64_t left)
{
    const nd_output output = *p->output;
    limits clip = limits_of(&output.activation);
    bool clips = clip.low != -INFINITY || clip.high != INFINITY;
    vec scales[STRIP_VECTORS], biases[STRIP_VECTORS];
    UNROLLED
    for (int64_t v = 0; v < vectors; v++) {
        scales[v] = vec_load(p->column_scales + column + v * VEC_LANES);
        biases[v] = load_bias(&output, column + v * VEC_LANES, left);
    }
    const float *sums = p->sums;
    for (int64_t r = row; r < row + rows; r++) {
        UNROLLED
        for (int64_t v = 0, at = column; v < vectors; v++, at += VEC_LANES) {
            vec y = vec_fma(vec_load(sums + r * STRIP + at), scales[v], biases[v]);
            if (output.addend)
                y += vec_load_up_to(output.addend + r * output.addend_stride + at, left);
            vec_store_up_to(output.data + r * output.stride + at, left,
                            clips ? vec_clamp(y, vec_set(clip.low), vec_set(clip.high)) : y);
        }
    }
}

static __attribute__((noinline)) void finish_rows(const pass *p, int64_t row, int64_t rows)
{
    if (p->columns == STRIP)
        finish_columns(p, row, rows, 0, STRIP_VECTORS, VEC_LANES);
    else
        for (int64_t column = 0; column < p->columns; column += VEC_LANES)
            finish_columns(p, row, rows, column, 1, p->columns - column);
    if (needs_second_pass(&p->output->activation))
        KERNEL(nd_activate)(p->output, row, rows, p->columns);
}

static void multiply_pass(pass *p, bool is_fused)
{
    tile_fn *const *by_height = tiles[is_fused][(p->columns - 1) / VEC_LANES];
    const nd_output *output = p->output;
    for (int64_t row = 0, height; row < p->rows; row += height) {
        for (height = BD_MIN(p->rows - row, ND_TILE_ROWS); !by_height[height];)
            height--;
        by_height[height](p, row);
        if (output)
            finish_rows(p, row, height);
    }
}

static lookahead rows_of(const float *data, int64_t stride)
{
    return (lookahead){(uintptr_t)data, (uintptr_t)stride * sizeof(float)};
}

/* Leaves the sums of `columns` columns in p->sums, and finishes them if there is an output. */
static __attribute__((noinline)) void multiply_strip(const nd_block *block, pass *p, int64_t column,
                                                     const nd_output *output)
{
    int16_weights w = int16_weights_of(&block->matrix);
    int16_rows rows = int16_rows_of(block);
    int64_t count = block->row_count;
    p->rows = count;
    p->words = rows.words;
    p->scales = rows.scales;
    p->weights = w.rounded + column * w.words;
    p->width = strip_width(&block->matrix, column);
    p->column_scales = w.column_scales + column;
    for (int64_t done = 0; done < w.words; done += p->steps) {
        p->steps = BD_MIN(w.words - done, PASS_WORDS);
        p->is_first = done == 0;
        p->output = done + p->steps == w.words ? output : NULL;
        p->ahead.rows[0] = p->output ? rows_of(output->data, output->stride) : rows_of(p->sums, STRIP);
        p->ahead.rows[1] = p->output && output->addend ? rows_of(output->addend, output->addend_stride)
                                                       : rows_of(p->words, PASS_WORDS);
        const float *next = p->weights + p->steps * p->width;
        if (block->prefetch.bytes == 0)
            p->ahead.far.at = (uintptr_t)next;
        multiply_pass(p, block->matrix.format == &KERNEL(nd_format_int16_fused));
        p->words += count * PASS_WORDS;
        p->scales += count * PASS_SPANS;
        p->weights = next;
    }
}

/* The sums of a row that stays floats need no scales. */
static void multiply_strip_with_floats(const nd_block *block, pass *p, int64_t column,
                                       const nd_output *output)
{
    multiply_strip(block, p, column, NULL);
    KERNEL(nd_int16_add_float_rows)(block, column, p->sums);
    static const float ones[STRIP] = {[0 ... STRIP - 1] = 1};
    const int16_rows rows = int16_rows_of(block);
    const float *column_scales = p->column_scales;
    p->output = output;
    for (int64_t row = 0; row < block->row_count; row++) {
        p->column_scales = rows.scales[row] == 0 ? ones : column_scales;
        finish_rows(p, row, 1);
    }
}

static lookahead plan_lookahead(const nd_block *block)
{
    int64_t tile_count = bd_ceil_div(block->row_count, ND_TILE_ROWS);
    int64_t step = bd_ceil_div(STRIP * sizeof(float), tile_count);
    if (block->prefetch.bytes > 0) {
        int64_t strips = bd_ceil_div(block->end_column - block->first_column, STRIP);
        step = block->prefetch.bytes / (tile_count * strips * (block->matrix.depth / 2)) + 1;
    }
    return (lookahead){block->prefetch.start, (uintptr_t)BD_MIN(step, CACHE_LINE / STEPS_PER_FETCH)};
}

static void multiply(const nd_block *block)
{
    vec sums[ND_BLOCK_ROWS * STRIP_VECTORS];
    pass p = {.sums = (float *)sums, .ahead.far = plan_lookahead(block)};
    bool has_floats = int16_rows_of(block).floats->count > 0;
    for (int64_t column = block->first_column; column < block->end_column; column += STRIP) {
        nd_output output = nd_output_at(&block->output, 0, column - block->first_column);
        p.columns = BD_MIN(block->end_column - column, STRIP);
        (has_floats ? multiply_strip_with_floats : multiply_strip)(block, &p, column, &output);
    }
}

/* Rounding costs a sum about 1e-4 of the size that it would have if its terms were unrelated. A sum below
 * this share of that size has lost digits: its large terms cancel each other or the bias, or have no weight.
 */
#define LEAST_SHARE 0.15F

/* Tries the first panel. A row stays floats if most of its sums there have lost digits. */
static __attribute__((noinline)) void check_rows(const nd_block *block)
{
    vec sums[ND_BLOCK_ROWS][STRIP_VECTORS];
    pass p = {.sums = (float *)sums, .columns = PANEL_WIDTH, .ahead.far = plan_lookahead(block)};
    multiply_strip(block, &p, 0, NULL);
    const float *scales = int16_rows_of(block).scales;
    for (int64_t row = 0; row < block->row_count; row++) {
        double squares = 0;
        for (int64_t span = 0; span * SPAN < block->matrix.depth; span++) {
            double scale = scales[span * block->row_count + row];
            squares += scale * scale;
        }
        float least = (float)sqrt(squares / SPAN) * (LEAST_SHARE * LENGTH * LENGTH);
        ivec lost = ivec_set(0);
        for (int64_t v = 0; v < PANEL_WIDTH / VEC_LANES; v++) {
            vec scale = vec_load(p.column_scales + v * VEC_LANES);
            vec bias = load_bias(&block->output, v * VEC_LANES, VEC_LANES);
            lost -= vec_abs(vec_fma(sums[row][v], scale, bias)) < scale * least;
        }
        if (vec_reduce_sum(vec_from_ints(lost)) > VEC_LANES)
            KERNEL(nd_int16_keep_floats)(block, row);
    }
}

static void round_rows(const nd_block *block)
{
    KERNEL(nd_int16_round_rows)(block);
    if (block->matrix.checks_rows)
        check_rows(block);
}

static size_t rounded_bytes(const nd_matrix *matrix, int64_t rows)
{
    int64_t passes = pass_count(matrix) * rows;
    return (size_t)(passes * (PASS_WORDS + PASS_SPANS)) * sizeof(float) + sizeof(struct float_rows);
}

/* Rounding a row costs what the products of some columns save, and so does checking it. Finishing a sum costs
 * what some of its terms save. */
static bool gains(const nd_matrix *matrix)
{
    bool is_fused = matrix->format == &KERNEL(nd_format_int16_fused);
    double columns = (is_fused ? 48 : 64) + (matrix->checks_rows ? 96 : 0), terms = is_fused ? 32 : 48;
    return matrix->depth >= MIN_DEPTH && matrix->depth <= INT32_MAX &&
           columns / (double)matrix->columns + terms / (double)matrix->depth <= 1;
}

/* A column has its scale, and the zeros that fill its last words. */
#define INT16_FORMAT                                                                                         \
    .panel_width = PANEL_WIDTH, .terms = 1, .element_bytes = 4, .column_bytes = 8 * STEPS, .row_bytes = 4,   \
    .multiply = multiply, .gains = gains, .convert = KERNEL(nd_int16_convert),                               \
    .rounded_bytes = rounded_bytes, .round_rows = round_rows

const nd_format KERNEL(nd_format_int16) = {INT16_FORMAT};
const nd_format KERNEL(nd_format_int16_fused) = {INT16_FORMAT};

#else
const nd_format KERNEL(nd_format_int16) = {0};
const nd_format KERNEL(nd_format_int16_fused) = {0};
#endif
