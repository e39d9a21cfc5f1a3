#include "core/nn/common/kernel.h"
#include "core/nn/matmul/panels.h"
#include "core/simd/quads.h"

enum {
    MAX_VECTORS = VEC_REGISTERS / 8, /* across a tile */
    WIDTH = MAX_VECTORS * VEC_LANES, /* of a panel */
    /* Tiles of two heights cover any number of rows with at most one to spare. */
    HIGH = 6,
    LOW = 4,
    NARROW_ROWS = 8, /* of a tile that is one vector wide, whose sums would otherwise wait for each other */
    CACHE_LINE = 64,
    PASS_DEPTH = 24 * 1024 / (WIDTH * sizeof(float)), /* so much of a panel stays in the first-level cache */
};

#if VEC_IS_BASELINE
#define UNROLLED_FOR_SPEED
#else
#define UNROLLED_FOR_SPEED UNROLLED
#endif

/* Up to a vector of columns, whose elements are dense. The last is repeated to fill the vector. */
VEC_INLINE int64_t pack_transposed(const float *from, int64_t column_stride, int64_t rows, int64_t columns,
                                   float *to, int64_t to_stride)
{
    const float *sources[VEC_LANES];
    UNROLLED
    for (int i = 0; i < VEC_LANES; i++)
        sources[i] = from + BD_MIN(i, columns - 1) * column_stride;
    int64_t row = 0;
    for (; rows - row >= 4; row += 4) {
        vec x[4];
        UNROLLED
        for (int i = 0; i < 4; i++)
            x[i] = vec_load_quads(sources + i, row);
        vec_transpose_quads(x);
        UNROLLED
        for (int i = 0; i < 4; i++, to += to_stride)
            vec_store(to, x[i]);
    }
    return row;
}

static nd_panels pack(const nd_strided *from, int64_t rows, int64_t columns, float *to)
{
    int64_t row_stride = from->row_stride, column_stride = from->column_stride;
    nd_panels packed = {to, BD_MIN(nd_padded(columns, VEC_LANES), WIDTH), rows * WIDTH};
    for (int64_t column = 0, width; column < columns; column += width) {
        width = BD_MIN(columns - column, column_stride == 1 ? WIDTH : VEC_LANES);
        const float *source = from->data + column * column_stride;
        float *strip = to + column / WIDTH * packed.panel_stride + column % WIDTH;
        int64_t row = 0;
        if (column_stride == 1)
            for (; row < rows; row++)
                for (int64_t i = 0; i < width; i += VEC_LANES)
                    vec_store(strip + row * packed.row_stride + i,
                              vec_load_up_to(source + row * row_stride + i, width - i));
        else if (row_stride == 1)
            row = pack_transposed(source, column_stride, rows, width, strip, packed.row_stride);
        for (; row < rows; row++)
            for (int64_t i = 0; i < VEC_LANES; i++)
                strip[row * packed.row_stride + i] =
                    i < width ? source[row * row_stride + i * column_stride] : 0;
    }
    return packed;
}

/* One pass over some columns of one panel. */
typedef struct strip {
    const nd_panel_product *product;
    const float *left, *right, *addend;
    float *out;
    int64_t addend_stride, depth;
    int64_t last_lanes; /* of the last vector */
    const nd_rows_ahead *ahead;
} strip;

static __attribute__((noinline)) void fetch_rows(const nd_rows_ahead *ahead, int64_t first, int64_t count)
{
    for (const nd_rows_ahead *rows = ahead; rows < ahead + 2; rows++) {
        uintptr_t row = rows->start + (uintptr_t)(first * rows->stride);
        for (int64_t i = 0; i < count; i++, row += (uintptr_t)rows->stride)
            for (uintptr_t at = row; at < row + (uintptr_t)rows->bytes; at += CACHE_LINE)
                __builtin_prefetch((const void *)at, 0, 2); // NOLINT(performance-no-int-to-ptr)
    }
}

typedef vec tile_sums[NARROW_ROWS][MAX_VECTORS];

/* It repeats the last of `count` rows as often as it needs. */
VEC_INLINE void sum_tile(int height, int vectors, const strip *s, int64_t row, int64_t count, tile_sums sums)
{
    const nd_panel_product *p = s->product;
    const float *left[NARROW_ROWS];
    UNROLLED
    for (int r = 0; r < height; r++) {
        left[r] = s->left + s->depth + (row + BD_MIN(r, count - 1)) * p->left_stride;
        UNROLLED
        for (int v = 0; v < vectors; v++)
            sums[r][v] = vec_set(0);
    }
    const float *right = s->right;
    int64_t right_stride = p->right.row_stride;
    for (int64_t k = -s->depth; k < 0; k++, right += right_stride) {
        vec terms[MAX_VECTORS];
        UNROLLED
        for (int v = 0; v < vectors; v++)
            terms[v] = vec_pinned(vec_load(right + (int64_t)v * VEC_LANES));
        UNROLLED
        for (int r = 0; r < height; r++) {
            vec x = vec_set(left[r][k]);
            UNROLLED
            for (int v = 0; v < vectors; v++)
                sums[r][v] = vec_fma(x, terms[v], sums[r][v]);
        }
    }
}

VEC_INLINE void store_tile(int height, int vectors, const strip *s, int64_t row, int64_t count,
                           tile_sums sums)
{
    const nd_panel_product *p = s->product;
    int64_t factor_stride = p->factor_stride, addend_stride = s->addend_stride, out_stride = p->out_stride;
    int64_t last_lanes = s->last_lanes;
    const float *factor = p->factors + row * factor_stride, *addend = s->addend + row * addend_stride;
    float *out = s->out + row * out_stride;
    UNROLLED_FOR_SPEED
    for (int r = 0; r < height; r++, factor += factor_stride, addend += addend_stride, out += out_stride) {
        if (r == count)
            break;
        vec times = vec_set(*factor);
        int64_t at = 0;
        UNROLLED
        for (int v = 0; v + 1 < vectors; v++, at += VEC_LANES)
            vec_store(out + at, vec_fma(sums[r][v], times, vec_load(addend + at)));
        vec_store_up_to(out + at, last_lanes,
                        vec_fma(sums[r][vectors - 1], times, vec_load_up_to(addend + at, last_lanes)));
    }
}

VEC_INLINE void multiply_tiles(int height, int vectors, const strip *s, int64_t row, int64_t end_row)
{
    for (; row < end_row; row += height) {
        int64_t count = BD_MIN(end_row - row, height);
        if (s->ahead)
            fetch_rows(s->ahead, row, count);
        tile_sums sums;
        sum_tile(height, vectors, s, row, count, sums);
        store_tile(height, vectors, s, row, count, sums);
    }
}

typedef void tiles_fn(const strip *s, int64_t row, int64_t end_row);

#define DEFINE_TILES(name, height, vectors)                                                                  \
    static void name(const strip *s, int64_t row, int64_t end_row)                                           \
    {                                                                                                        \
        if ((vectors) <= MAX_VECTORS)                                                                        \
            multiply_tiles(height, BD_MIN(vectors, MAX_VECTORS), s, row, end_row);                           \
    }

DEFINE_TILES(narrow_tiles, NARROW_ROWS, 1)
DEFINE_TILES(high_tiles_2, HIGH, 2)
DEFINE_TILES(high_tiles_3, HIGH, 3)
DEFINE_TILES(high_tiles_4, HIGH, 4)
DEFINE_TILES(low_tiles_2, LOW, 2)
DEFINE_TILES(low_tiles_3, LOW, 3)
DEFINE_TILES(low_tiles_4, LOW, 4)

static tiles_fn *const high_tiles[] = {[2] = high_tiles_2, high_tiles_3, high_tiles_4};
static tiles_fn *const low_tiles[] = {[2] = low_tiles_2, low_tiles_3, low_tiles_4};

static void multiply(const nd_panel_product *p)
{
    static const float zeros[WIDTH] __attribute__((aligned(sizeof(vec))));
    int64_t spare = (p->rows + 1) / 2 % (HIGH / 2); /* pairs of rows that high tiles would leave over */
    int64_t high_rows = spare == 0 ? p->rows : BD_MAX(nd_padded(p->rows, 2) - (spare == 1 ? 2 : 1) * LOW, 0);
    for (int64_t column = p->first_column, width; column < p->end_column; column += width) {
        width = BD_MIN(p->end_column - column, WIDTH - column % WIDTH);
        int64_t vectors = bd_ceil_div(width, VEC_LANES), offset = column - p->first_column;
        strip s = {p,
                   p->left,
                   p->right.data + column / WIDTH * p->right.panel_stride + column % WIDTH,
                   p->addend ? p->addend + offset : zeros,
                   p->out + offset,
                   p->addend ? p->addend_stride : 0,
                   .last_lanes = width - (vectors - 1) * VEC_LANES,
                   .ahead = offset == 0 ? p->ahead : NULL};
        int64_t depth_left = p->depth;
        do {
            s.depth = depth_left <= PASS_DEPTH ? depth_left : BD_MIN(depth_left / 2, PASS_DEPTH);
            if (vectors == 1) {
                narrow_tiles(&s, 0, p->rows);
            } else {
                high_tiles[vectors](&s, 0, high_rows);
                low_tiles[vectors](&s, high_rows, p->rows);
            }
            s.left += s.depth;
            s.right += s.depth * p->right.row_stride;
            s.ahead = NULL;
            s.addend = s.out;
            s.addend_stride = p->out_stride;
            depth_left -= s.depth;
        } while (depth_left > 0);
    }
}

const nd_panel_kernels KERNEL(nd_panel_current) = {VEC_LANES, WIDTH, pack, multiply};
