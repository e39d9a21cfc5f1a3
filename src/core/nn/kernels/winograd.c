/* The transforms of Winograd's F(4x4, 3x3), which evaluates polynomials at 0, A, -A, B, -B and
 * infinity. These A and B round several times less than the usual 1 and 2, at the same cost. */
#include "core/nn/kernels/shared.h"

#define A 0.625F
#define B 1.5F

enum {
    TAPS = 3,
    OUTPUTS = ND_WINOGRAD_TILE,
    SIDE = OUTPUTS + TAPS - 1,
    PIXELS_AHEAD = 2 * OUTPUTS,
};

VEC_INLINE vec scaled_add(float factor, vec x, vec y)
{
    return vec_fma(vec_set(factor), x, y);
}

/* Each of the three transforms works along one axis, and writes its results `step` apart. */

VEC_INLINE void transform_taps(const vec *g, vec *out, int64_t step)
{
    const float at_a = (float)(1 / (2.0 * A * A * (A * A - B * B)));
    const float at_b = (float)(1 / (2.0 * B * B * (B * B - A * A)));
    out[0] = g[0] / (A * A * B * B);
    out[step] = scaled_add(A, g[1], scaled_add(A * A, g[2], g[0])) * at_a;
    out[2 * step] = scaled_add(-A, g[1], scaled_add(A * A, g[2], g[0])) * at_a;
    out[3 * step] = scaled_add(B, g[1], scaled_add(B * B, g[2], g[0])) * at_b;
    out[4 * step] = scaled_add(-B, g[1], scaled_add(B * B, g[2], g[0])) * at_b;
    out[5 * step] = g[2];
}

VEC_INLINE void transform_inputs(const vec *d, vec *out, int64_t step)
{
    vec even_a = scaled_add(-B * B, d[2], d[4]);
    vec odd_a = scaled_add(-B * B, d[1], d[3]);
    vec even_b = scaled_add(-A * A, d[2], d[4]);
    vec odd_b = scaled_add(-A * A, d[1], d[3]);
    out[0] = scaled_add(-A * A, scaled_add(-B * B, d[0], d[2]), even_a);
    out[step] = scaled_add(A, odd_a, even_a);
    out[2 * step] = scaled_add(-A, odd_a, even_a);
    out[3 * step] = scaled_add(B, odd_b, even_b);
    out[4 * step] = scaled_add(-B, odd_b, even_b);
    out[5 * step] = scaled_add(-A * A, odd_a, scaled_add(-B * B, d[3], d[5]));
}

VEC_INLINE void transform_products(const vec *m, vec *out, int64_t step)
{
    vec even_a = m[1] + m[2];
    vec odd_a = m[1] - m[2];
    vec even_b = m[3] + m[4];
    vec odd_b = m[3] - m[4];
    out[0] = m[0] + even_a + even_b;
    out[step] = scaled_add(A, odd_a, odd_b * B);
    out[2 * step] = scaled_add(A * A, even_a, even_b * (B * B));
    out[3 * step] = scaled_add(A * A * A, odd_a, scaled_add(B * B * B, odd_b, m[5]));
}

void KERNEL(nd_nn_winograd_weights)(const float *taps, int64_t size, float *points)
{
    for (int64_t i = 0; i < size; i += VEC_LANES) {
        vec line[SIDE];
        vec half[SIDE * TAPS];
        for (int64_t x = 0; x < TAPS; x++) {
            for (int64_t y = 0; y < TAPS; y++)
                line[y] = vec_load(taps + (y * TAPS + x) * size + i);
            transform_taps(line, half + x, TAPS);
        }
        for (int64_t y = 0; y < SIDE; y++) {
            transform_taps(half + y * TAPS, line, 1);
            for (int64_t x = 0; x < SIDE; x++)
                vec_store(points + (y * SIDE + x) * size + i, line[x]);
        }
    }
}

/* A tile lies in pieces too short for the CPU to foresee. The address may be outside the image. */
VEC_INLINE void fetch(const float *base, int64_t index)
{
    __builtin_prefetch((const void *)((uintptr_t)base + (uintptr_t)index * sizeof(float)), 0,
                       2); // NOLINT(performance-no-int-to-ptr)
}

/* The first output of a tile. */
typedef struct corner {
    int64_t image, y, x;
} corner;

static corner corner_of(const nd_scan *scan, int64_t tile)
{
    int64_t down = bd_ceil_div(scan->out_size[0], OUTPUTS);
    int64_t across = bd_ceil_div(scan->out_size[1], OUTPUTS);
    return (corner){tile / across / down, tile / across % down * OUTPUTS, tile % across * OUTPUTS};
}

/* Up to `left` channels of the tile whose first input is `at`. With `whole`, none of it is padding. */
VEC_INLINE void input_channels(const nd_scan *scan, corner at, bool whole, int64_t channel, int64_t left,
                               nd_points points)
{
    int64_t height = scan->size[0];
    int64_t width = scan->size[1];
    int64_t channels = scan->channels;
    vec line[SIDE];
    vec half[SIDE * SIDE];
    for (int64_t y = 0; y < SIDE; y++) {
        int64_t start = ((at.image * height + at.y + y) * width + at.x) * channels + channel;
        uint64_t inside = (uint64_t)(at.y + y) < (uint64_t)height ? (uint64_t)width : 0;
        UNROLLED
        for (int64_t x = 0; x < SIDE; x++)
            line[x] = whole || (uint64_t)(at.x + x) < inside
                          ? vec_load_up_to(scan->x + (start + x * channels), left)
                          : vec_set(0);
        if (y >= SIDE - OUTPUTS) { /* the tiles above have read the other lines */
            UNROLLED
            for (int64_t x = SIDE - OUTPUTS; x < SIDE; x++)
                fetch(scan->x, start + (x + PIXELS_AHEAD) * channels);
        }
        transform_inputs(line, half + y, SIDE);
    }
    for (int64_t x = 0; x < SIDE; x++) {
        transform_inputs(half + x * SIDE, line, 1);
        UNROLLED
        for (int64_t y = 0; y < SIDE; y++)
            vec_store_up_to(points.data + (y * SIDE + x) * points.stride + channel, left, line[y]);
    }
}

void KERNEL(nd_nn_winograd_input)(const nd_scan *scan, int64_t tile, nd_points points)
{
    corner at = corner_of(scan, tile);
    at.y -= scan->pads.before[0];
    at.x -= scan->pads.before[1];
    bool whole = at.y >= 0 && at.x >= 0 && at.y + SIDE <= scan->size[0] && at.x + SIDE <= scan->size[1];
    for (int64_t channel = 0; channel < scan->channels; channel += VEC_LANES) {
        int64_t left = scan->channels - channel;
        if (whole && left >= VEC_LANES)
            input_channels(scan, at, true, channel, VEC_LANES, points);
        else
            input_channels(scan, at, false, channel, left, points);
    }
}

/* Up to `left` channels of the `rows` by `columns` outputs of a tile, in an image `width` wide. */
VEC_INLINE void output_channels(const nd_output *output, int64_t width, int64_t rows, int64_t columns,
                                int64_t channel, int64_t left, nd_points points)
{
    vec line[SIDE];
    vec half[OUTPUTS * SIDE];
    for (int64_t x = 0; x < SIDE; x++) {
        UNROLLED
        for (int64_t y = 0; y < SIDE; y++)
            line[y] = vec_load_up_to(points.data + (y * SIDE + x) * points.stride + channel, left);
        transform_products(line, half + x, SIDE);
    }
    vec bias = load_bias(output, channel, left);
    limits clip = limits_of(&output->activation);
    for (int64_t y = 0; y < rows; y++) {
        transform_products(half + y * SIDE, line, 1);
        UNROLLED
        for (int64_t x = 0; x < OUTPUTS; x++) {
            int64_t ahead = (y * width + x + PIXELS_AHEAD) * output->stride + channel;
            fetch(output->data, ahead);
            if (output->addend)
                fetch(output->addend, ahead);
            if (x < columns)
                store_sums(output, clip, y * width + x, channel, left, line[x] + bias);
        }
    }
}

void KERNEL(nd_nn_winograd_output)(const nd_scan *scan, int64_t tile, nd_points points)
{
    corner at = corner_of(scan, tile);
    int64_t width = scan->out_size[1];
    int64_t rows = BD_MIN(scan->out_size[0] - at.y, OUTPUTS);
    int64_t columns = BD_MIN(width - at.x, OUTPUTS);
    int64_t first = (at.image * scan->out_size[0] + at.y) * width + at.x;
    const nd_output output = nd_output_at(&scan->output, first, 0);
    int64_t channel = 0;
    for (; scan->out_channels - channel >= VEC_LANES; channel += VEC_LANES)
        output_channels(&output, width, rows, columns, channel, VEC_LANES, points);
    if (channel < scan->out_channels)
        output_channels(&output, width, rows, columns, channel, scan->out_channels - channel, points);
    for (int64_t y = 0; y < rows && needs_second_pass(&output.activation); y++)
        KERNEL(nd_nn_activate)(&scan->output, first + y * width, columns, scan->out_channels);
}
