/* Winograd's transform of the weights: once for all of them, or on the fly for one small image. That has so
 * few tiles that its products would wait for the transformed weights, which are four times as large, to come
 * from memory. Both ways give the same bits. */
#include "core/nn/conv/winograd_kernel.h"

enum {
    TILES = ND_FEW_TILES,
    PIECE = 64,       /* input channels at a time, whose taps stay at hand for all the points */
    LINE_FLOATS = 16, /* in a cache line */
};

/* One of the six results of transforming three taps. */
VEC_INLINE vec point_of(int64_t index, const vec *g)
{
    if (index == 0)
        return g[0] * (float)(1 / (1.0 * A * A * B * B));
    if (index == SIDE - 1)
        return g[2];
    static const float roots[] = {A, -A, B, -B}, squares[] = {A * A, B * B};
    static const float factors[] = {(float)(1 / (2.0 * A * A * (A * A - B * B))),
                                    (float)(1 / (2.0 * B * B * (B * B - A * A)))};
    vec even = scaled_add(squares[(index - 1) / 2], g[2], g[0]);
    return scaled_add(roots[index - 1], g[1], even) * factors[(index - 1) / 2];
}

/* Transforms the window's columns, for a line of points. The taps are `at` floats into their matrices. */
VEC_INLINE void transform_down(const float *const *taps, int64_t at, int64_t y, vec *out)
{
    UNROLLED
    for (int x = 0; x < TAPS; x++) {
        vec column[] = {vec_load(taps[x] + at), vec_load(taps[TAPS + x] + at),
                        vec_load(taps[2 * TAPS + x] + at)};
        out[x] = point_of(y, column);
    }
}

static void transform_weights(const float *taps, int64_t size, float *points)
{
    const float *matrices[TAPS * TAPS];
    for (int tap = 0; tap < TAPS * TAPS; tap++)
        matrices[tap] = taps + tap * size;
    for (int64_t i = 0; i < size; i += VEC_LANES) {
        for (int64_t y = 0; y < SIDE; y++) {
            vec line[TAPS];
            transform_down(matrices, i, y, line);
            UNROLLED
            for (int64_t x = 0; x < SIDE; x++)
                vec_store(points + (y * SIDE + x) * size + i, point_of(x, line));
        }
    }
}

/* Some input channels, for a vector of output channels, a line of points and TILES tiles. */
typedef struct piece {
    const float *const *taps;
    int64_t at, end; /* in their matrices */
    const float *inputs;
    uintptr_t ahead; /* weights that a later piece needs; only the address is used */
} piece;

typedef vec line_sums[SIDE][ND_FEW_TILES];

VEC_INLINE void add_piece(piece p, int64_t y, line_sums kept)
{
    vec sums[SIDE * TILES];
    UNROLLED
    for (int i = 0; i < SIDE * TILES; i++)
        sums[i] = kept[i / TILES][i % TILES];
    const float *taps[TAPS * TAPS];
    memcpy(taps, p.taps, sizeof taps);
    for (; p.at < p.end; p.at += PANEL_WIDTH, p.inputs++) {
        UNROLLED
        for (int i = 0; i < PANEL_WIDTH; i += LINE_FLOATS)
            __builtin_prefetch((const void *)(p.ahead + (uintptr_t)(p.at + i) * sizeof(float)), 0,
                               2); // NOLINT(performance-no-int-to-ptr)
        vec line[TAPS];
        transform_down(taps, p.at, y, line);
        UNROLLED
        for (int x = 0; x < SIDE; x++) {
            vec weight = point_of(x, line);
            UNROLLED
            for (int tile = 0; tile < TILES; tile++)
                sums[x * TILES + tile] = vec_add_product_at(
                    sums[x * TILES + tile],
                    p.inputs + (int64_t)(x * ND_FEW_TILES + tile) * ND_FEW_TILES_STRIDE, weight);
        }
    }
    UNROLLED
    for (int i = 0; i < SIDE * TILES; i++)
        kept[i / TILES][i % TILES] = sums[i];
}

static __attribute__((noinline)) void add_any_piece(piece p, int64_t y, line_sums kept)
{
    if (y == 0)
        add_piece(p, 0, kept);
    else if (y == SIDE - 1)
        add_piece(p, SIDE - 1, kept);
    else
        add_piece(p, y, kept);
}

static void multiply_panel(const nd_few_tiles *job, int64_t panel)
{
    line_sums sums[2 * SIDE]; /* for each vector of the panel and each line of points */
    memset(sums, 0, sizeof sums);
    for (int64_t first = 0; first < job->depth; first += PIECE) {
        int64_t start = (panel * job->depth + first) * PANEL_WIDTH;
        int64_t length = BD_MIN(job->depth - first, PIECE) * PANEL_WIDTH;
        for (int64_t line = 0; line < (int64_t)2 * SIDE; line++) {
            int64_t at = start + line / SIDE * VEC_LANES, y = line % SIDE;
            /* The first nine lines each fetch a tap of the next piece. */
            int64_t ahead = (line < (int64_t)TAPS * TAPS ? length : 0) - (at - start);
            piece p = {job->taps, at, start + length, NULL,
                       (uintptr_t)job->taps[line % ((int64_t)TAPS * TAPS)] +
                           (uintptr_t)ahead * sizeof(float)};
            p.inputs = job->inputs + y * SIDE * TILES * ND_FEW_TILES_STRIDE + first;
            add_any_piece(p, y, sums[line]);
        }
    }
    for (int64_t half = 0, column = panel * PANEL_WIDTH; half < 2 && column < job->columns;
         half++, column += VEC_LANES)
        for (int64_t point = 0; point < ND_WINOGRAD_POINTS; point++)
            for (int64_t tile = 0; tile < ND_FEW_TILES; tile++)
                vec_store_up_to(job->products.data + point * job->products.stride + tile * job->columns +
                                    column,
                                job->columns - column, sums[half * SIDE + point / SIDE][point % SIDE][tile]);
}

/* With narrower vectors, the transform costs more than the wait. */
const nd_winograd_weights_kernels KERNEL(nd_winograd_weights_current) = {
    transform_weights, VEC_LANES < 16 ? NULL : multiply_panel};
