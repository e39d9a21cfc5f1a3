/* The transforms of Winograd's method for a tile's inputs and outputs. */
#include "core/nn/conv/winograd_kernel.h"

#include "core/nn/conv/winograd_range.h"

enum {
    PIXELS_AHEAD = 2 * OUTPUTS
};

/* Each transform works along one axis, and writes its results `step` apart. */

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

/* A tile lies in pieces too short for the CPU to foresee. The address may be outside the image. */
VEC_INLINE void fetch(const float *base, int64_t index)
{
    __builtin_prefetch((const void *)((uintptr_t)base + (uintptr_t)index * sizeof(float)), 0,
                       2); // NOLINT(performance-no-int-to-ptr)
}

VEC_INLINE bool is_inside(const nd_tile *tile, int axis, int64_t index)
{
    return index >= tile->begin[axis] && index < tile->end[axis];
}

/* Up to `left` channels of a tile. With `whole`, none of it is padding. Returns the largest magnitude among
 * the corner points. */
VEC_INLINE vec input_channels(const nd_tile *tile, bool whole, int64_t channel, int64_t left,
                              nd_points points)
{
    const int64_t across = tile->step[1];
    const unsigned columns = (1U << tile->end[1]) - (1U << tile->begin[1]);
    vec line[SIDE];
    vec half[SIDE * SIDE];
    for (int64_t y = 0; y < SIDE; y++) {
        int64_t start = tile->origin + y * tile->step[0] + channel;
        unsigned inside = is_inside(tile, 0, y) ? columns : 0;
        UNROLLED
        for (int64_t x = 0; x < SIDE; x++)
            line[x] =
                whole || inside >> x & 1 ? vec_load_up_to(tile->x + (start + x * across), left) : vec_set(0);
        if (y >= SIDE - OUTPUTS) { /* the tiles above have read the other lines */
            UNROLLED
            for (int64_t x = SIDE - OUTPUTS; x < SIDE; x++)
                fetch(tile->x, start + (x + PIXELS_AHEAD) * across);
        }
        transform_inputs(line, half + y, SIDE);
    }
    vec corners = vec_set(0);
    for (int64_t x = 0; x < SIDE; x++) {
        transform_inputs(half + x * SIDE, line, 1);
        if (x == 0 || x == SIDE - 1)
            corners = vec_max_nan(corners, vec_max_nan(vec_abs(line[0]), vec_abs(line[SIDE - 1])));
        UNROLLED
        for (int64_t y = 0; y < SIDE; y++)
            vec_store_up_to(points.data + (y * SIDE + x) * points.stride + channel, left, line[y]);
    }
    return corners;
}

VEC_INLINE const float *pixel_at(const nd_tile *tile, int64_t y, int64_t x)
{
    return tile->x + (tile->origin + y * tile->step[0] + x * tile->step[1]);
}

/* Whether any channel has at least this magnitude. */
VEC_INLINE bool reaches(const float *pixel, int64_t channels, float size)
{
    for (int64_t channel = 0; channel < channels; channel += VEC_LANES)
        if (vec_any(vec_abs(vec_load_up_to(pixel + channel, channels - channel)) >= size))
            return true;
    return false;
}

/* Whether each of a tile's windows holds some of the image. */
VEC_INLINE bool windows_meet_image(const nd_tile *tile, int axis)
{
    return tile->begin[axis] < BD_MIN(tile->end[axis], TAPS) && tile->outputs[axis] <= tile->end[axis];
}

/* The quick test of winograd_range.h, for such a tile. A window that holds a central pixel past the image's
 * end also holds the image's last. */
VEC_INLINE bool is_plainly_in_range(const nd_tile *tile, vec corners)
{
    if (vec_any(~(corners < ND_WINOGRAD_MAX_SIZE * ND_WINOGRAD_LEAST_FACTOR)))
        return false;
    float least = vec_reduce_numbers_max(corners) * (1 / ND_WINOGRAD_LEAST_FACTOR / ND_WINOGRAD_MAX_RATIO);
    int64_t channels = tile->channels;
    int64_t down = tile->end[0] > 3 ? tile->step[0] : 0, right = tile->end[1] > 3 ? tile->step[1] : 0;
    const float *centre = pixel_at(tile, BD_MIN(2, tile->end[0] - 1), BD_MIN(2, tile->end[1] - 1));
    return reaches(centre, channels, least) && reaches(centre + right, channels, least) &&
           reaches(centre + down, channels, least) && reaches(centre + down + right, channels, least);
}

/* Infinite for a NaN, and 0 in the padding. */
VEC_INLINE float pixel_size(const nd_tile *tile, int64_t y, int64_t x)
{
    if (!is_inside(tile, 0, y) || !is_inside(tile, 1, x))
        return 0;
    const float *pixel = pixel_at(tile, y, x);
    vec sizes = vec_set(0);
    for (int64_t channel = 0; channel < tile->channels; channel += VEC_LANES)
        sizes = vec_max_nan(sizes, vec_abs(vec_load_up_to(pixel + channel, tile->channels - channel)));
    return vec_reduce_numbers_max(vec_select(vec_is_nan(sizes), vec_set(INFINITY), sizes));
}

static __attribute__((noinline)) nd_direct_outputs find_direct_outputs(const nd_tile *tile)
{
    float sizes[SIDE][SIDE];
    float largest = 0;
    for (int y = 0; y < SIDE; y++) {
        for (int x = 0; x < SIDE; x++) {
            sizes[y][x] = pixel_size(tile, y, x);
            largest = BD_MAX(largest, sizes[y][x]);
        }
    }
    nd_direct_outputs found = {0};
    for (int y = 0; y < tile->outputs[0]; y++) {
        for (int x = 0; x < tile->outputs[1]; x++) {
            float own = 0;
            UNROLLED
            for (int tap = 0; tap < TAPS * TAPS; tap++)
                own = BD_MAX(own, sizes[y + tap / TAPS][x + tap % TAPS]);
            if (largest < ND_WINOGRAD_MAX_SIZE && largest <= own * ND_WINOGRAD_MAX_RATIO)
                continue;
            found.all |= 1U << (y * OUTPUTS + x);
            found.empty |= (own == 0) << (y * OUTPUTS + x);
        }
    }
    return found;
}

static nd_direct_outputs winograd_input(const nd_tile *shared, nd_points points)
{
    const nd_tile own_tile = *shared, *tile = &own_tile; /* a copy that the stores cannot alias */
    bool whole = tile->end[0] - tile->begin[0] == SIDE && tile->end[1] - tile->begin[1] == SIDE;
    vec corners = vec_set(0);
    for (int64_t channel = 0; channel < tile->channels; channel += VEC_LANES) {
        int64_t left = tile->channels - channel;
        vec own = whole && left >= VEC_LANES ? input_channels(tile, true, channel, VEC_LANES, points)
                                             : input_channels(tile, false, channel, left, points);
        corners = vec_max_nan(corners, own);
    }
    if (windows_meet_image(tile, 0) && windows_meet_image(tile, 1) && is_plainly_in_range(tile, corners))
        return (nd_direct_outputs){0};
    return find_direct_outputs(shared);
}

/* Up to `left` channels of the `rows` by `columns` outputs of a tile, in an image `width` wide. */
VEC_INLINE void output_channels(const nd_output *output, int64_t width, int64_t rows, int64_t columns,
                                int64_t channel, int64_t left, nd_points points,
                                const float *const *direct_sums)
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
            if (direct_sums && direct_sums[y * OUTPUTS + x])
                line[x] = vec_load_up_to(direct_sums[y * OUTPUTS + x] + channel, left);
            if (x < columns)
                store_sums(output, clip, y * width + x, channel, left, line[x] + bias);
        }
    }
}

static void winograd_output(const nd_tile *tile, nd_points points, const float *const *direct_sums)
{
    const int64_t width = tile->line_rows, rows = tile->outputs[0], columns = tile->outputs[1];
    const nd_output output = tile->output;
    int64_t channel = 0;
    for (; !direct_sums && tile->out_channels - channel >= VEC_LANES; channel += VEC_LANES)
        output_channels(&output, width, rows, columns, channel, VEC_LANES, points, NULL);
    for (; channel < tile->out_channels; channel += VEC_LANES)
        output_channels(&output, width, rows, columns, channel, tile->out_channels - channel, points,
                        direct_sums);
    for (int64_t y = 0; y < rows && needs_second_pass(&output.activation); y++)
        KERNEL(nd_activate)(&tile->output, y * width, columns, tile->out_channels);
}

const nd_winograd_kernels KERNEL(nd_winograd_current) = {winograd_input, winograd_output};
