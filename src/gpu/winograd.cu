/* Winograd's F(4x4, 3x3), which needs a quarter of the multiplications. Tiles of 6 by 6
 * inputs become their values at 36 points, each point is one product of a batch, and the results become tiles
 * of 4 by 4 outputs. Along each axis the points are 0, +-A, +-B and infinity. The few outputs that this
 * would spoil are summed directly: see winograd_range.h. */
#include "gpu/conv.cuh"

#include "core/nn/conv/winograd_range.h"

namespace gpu
{
namespace
{
constexpr int SIDE = 6, OUT_SIDE = 4, POINTS = SIDE * SIDE;

/* These round less than the usual 1 and 2, and their powers are exact. */
constexpr float A = 0.625F, B = 1.5F;

struct Tiles {
    Divisor per_image[2];
    int64_t count;

    struct Place {
        int64_t image;
        int row, column; /* of its first output */
    };

    explicit Tiles(const Scan &scan)
        : per_image{Divisor(bd_ceil_div(scan.out_size[0].value, OUT_SIDE)),
                    Divisor(bd_ceil_div(scan.out_size[1].value, OUT_SIDE))},
          count(scan.images * per_image[0].value * per_image[1].value)
    {
    }

    __device__ __forceinline__ Place place(int64_t tile) const
    {
        int column = (int)per_image[1].split(tile), row = (int)per_image[0].split(tile);
        return {tile, row * OUT_SIDE, column * OUT_SIDE};
    }
};

/* In place, on six values `step` apart. */
template <int step> __device__ __forceinline__ void to_points(float *d)
{
    float even_a = d[4 * step] - B * B * d[2 * step], odd_a = A * (d[3 * step] - B * B * d[step]);
    float even_b = d[4 * step] - A * A * d[2 * step], odd_b = B * (d[3 * step] - A * A * d[step]);
    d[0] = A * A * B * B * d[0] - (A * A + B * B) * d[2 * step] + d[4 * step];
    d[5 * step] = A * A * B * B * d[step] - (A * A + B * B) * d[3 * step] + d[5 * step];
    d[step] = even_a + odd_a;
    d[2 * step] = even_a - odd_a;
    d[3 * step] = even_b + odd_b;
    d[4 * step] = even_b - odd_b;
}

/* Likewise, leaving four. */
template <int step> __device__ __forceinline__ void from_points(float *m)
{
    float even_a = m[step] + m[2 * step], odd_a = m[step] - m[2 * step];
    float even_b = m[3 * step] + m[4 * step], odd_b = m[3 * step] - m[4 * step];
    m[0] += even_a + even_b;
    m[step] = A * odd_a + B * odd_b;
    m[2 * step] = A * A * even_a + B * B * even_b;
    m[3 * step] = A * A * A * odd_a + B * B * B * odd_b + m[5 * step];
}

/* In both transforms a thread has one channel of one tile, and `points` is [POINTS, tiles, channels]. */
__global__ void __launch_bounds__(THREADS)
    transform_inputs(const Scan scan, const Tiles tiles, const Divisor channels, float *const points)
{
    int64_t item = thread_number(), tile = item, channel = channels.split(tile);
    if (tile >= tiles.count)
        return;
    Tiles::Place place = tiles.place(tile);
    const float *image = scan.x + place.image * scan.size[0] * scan.size[1] * scan.channels + channel;
    int top = place.row - scan.before[0], left = place.column - scan.before[1];
    const float *corner = scan.pixel_at(image, top, left);
    float values[POINTS];
#pragma unroll
    for (int i = 0; i < POINTS; i++)
        values[i] =
            scan.holds(top + i / SIDE, left + i % SIDE) ? load(scan.pixel_at(corner, i / SIDE, i % SIDE)) : 0;
#pragma unroll
    for (int i = 0; i < SIDE; i++)
        to_points<SIDE>(values + i);
#pragma unroll
    for (int i = 0; i < SIDE; i++)
        to_points<1>(values + i * SIDE);
#pragma unroll
    for (int i = 0; i < POINTS; i++)
        store(points + i * tiles.count * channels.value + item, values[i]);
}

/* The largest magnitude(channel), shared out among a warp. Infinite for a NaN. */
template <class Magnitude> __device__ __forceinline__ float largest_of(int64_t channels, Magnitude magnitude)
{
    float largest = 0;
    for (int64_t channel = threadIdx.x % WARP; channel < channels; channel += WARP) {
        float own = magnitude(channel);
        largest = fmaxf(largest, isnan(own) ? INFINITY : own);
    }
    return across_lanes<WARP>(largest, [](float a, float b) { return fmaxf(a, b); });
}

/* A warp has one tile, and sets a bit for each of its outputs that needs a direct sum, row by row. */
__global__ void __launch_bounds__(THREADS)
    find_direct_outputs(const Scan scan, const Tiles tiles, const float *const points, unsigned *const direct)
{
    int64_t tile = thread_number() / WARP;
    if (tile >= tiles.count)
        return;
    Tiles::Place place = tiles.place(tile);
    const float *image = scan.x + place.image * scan.size[0] * scan.size[1] * scan.channels;
    int top = place.row - scan.before[0], left = place.column - scan.before[1];
    int rows = BD_MIN((int)scan.out_size[0].value - place.row, OUT_SIDE);
    int columns = BD_MIN((int)scan.out_size[1].value - place.column, OUT_SIDE);
    auto pixel_size = [&](int row, int column) {
        return largest_of(scan.holds(row, column) ? scan.channels : 0, [&](int64_t channel) {
            return fabsf(load(scan.pixel_at(image, row, column) + channel));
        });
    };
    auto is_in_range = [](float largest, float own) {
        return largest < ND_WINOGRAD_MAX_SIZE && largest <= own * ND_WINOGRAD_MAX_RATIO;
    };

    float corner_sum = largest_of(scan.channels, [&](int64_t channel) {
        auto at = [&](int point) {
            return fabsf(load(points + (point * tiles.count + tile) * scan.channels + channel));
        };
        return at(0) + at(SIDE - 1) + at(POINTS - SIDE) + at(POINTS - 1);
    });
    /* A tile with fewer outputs has its centre nearer to its start. */
    float least = INFINITY;
#pragma unroll
    for (int i = 0; i < 4; i++)
        least = fminf(least, pixel_size(top + BD_MIN(2 + i / 2, rows), left + BD_MIN(2 + i % 2, columns)));

    unsigned found = 0;
    if (!is_in_range(corner_sum / ND_WINOGRAD_LEAST_FACTOR, least)) {
        float largest = 0, windows[OUT_SIDE * OUT_SIDE] = {};
        for (int i = 0; i < POINTS; i++) {
            float size = pixel_size(top + i / SIDE, left + i % SIDE);
            largest = fmaxf(largest, size);
#pragma unroll
            for (int j = 0; j < OUT_SIDE * OUT_SIDE; j++)
                if ((unsigned)(i / SIDE - j / OUT_SIDE) < 3 && (unsigned)(i % SIDE - j % OUT_SIDE) < 3)
                    windows[j] = fmaxf(windows[j], size);
        }
#pragma unroll
        for (int j = 0; j < OUT_SIDE * OUT_SIDE; j++)
            if (j / OUT_SIDE < rows && j % OUT_SIDE < columns && !is_in_range(largest, windows[j]))
                found |= 1U << j;
    }
    if (threadIdx.x % WARP == 0)
        store(direct + tile, found);
}

__global__ void __launch_bounds__(THREADS)
    transform_outputs(const Scan scan, const Tiles tiles, const Divisor channels, const float *const points,
                      const unsigned *const direct_outputs, const float *const plain, const Epilogue epilogue)
{
    int64_t item = thread_number(), tile = item, channel = channels.split(tile);
    if (tile >= tiles.count)
        return;
    float values[POINTS];
#pragma unroll
    for (int i = 0; i < POINTS; i++)
        values[i] = load(points + i * tiles.count * channels.value + item);
#pragma unroll
    for (int i = 0; i < SIDE; i++)
        from_points<SIDE>(values + i);
#pragma unroll
    for (int i = 0; i < OUT_SIDE; i++)
        from_points<1>(values + i * SIDE);
    Tiles::Place place = tiles.place(tile);
    int height = (int)scan.out_size[0].value, width = (int)scan.out_size[1].value;
    int64_t corner = (place.image * height + place.row) * width + place.column;
    unsigned direct = load(direct_outputs + tile);
    auto each_output = [&](auto visit) {
#pragma unroll
        for (int i = 0; i < OUT_SIDE * OUT_SIDE; i++) {
            int row = i / OUT_SIDE, column = i % OUT_SIDE;
            if (place.row + row < height && place.column + column < width && !(direct >> i & 1))
                visit(values[row * SIDE + column], corner + row * width + column);
        }
    };
    each_output([&](float &sum, int64_t pixel) { sum += epilogue.addends<1>(pixel, channel).at[0]; });
    each_output([&](float sum, int64_t pixel) { epilogue.finish<1>({{sum}}, pixel, channel); });
    for (int i = 0; direct >> i; i++) {
        if (!(direct >> i & 1))
            continue;
        int64_t pixel = corner + (int64_t)(i / OUT_SIDE) * width + i % OUT_SIDE;
        Floats<1> sum = epilogue.addends<1>(pixel, channel);
        scan.each_tap(scan.origin(pixel), [&](int64_t tap, const float *in) {
            for (int64_t from = 0; from < scan.channels; from++)
                sum.at[0] +=
                    load(in + from) * load(plain + (tap * scan.channels + from) * channels.value + channel);
        });
        epilogue.finish(sum, pixel, channel);
    }
}

/* What three weights, as a polynomial, contribute at each point. */
void weights_at_points(const double *weights, int step, double *out, int out_step)
{
    const double finite[] = {0, A, -A, B, -B};
    for (const double &point : finite) {
        double others = 1;
        for (const double &other : finite)
            others *= &other == &point ? 1 : point - other;
        out[(&point - finite) * out_step] =
            (weights[0] + point * (weights[step] + point * weights[2 * step])) / others;
    }
    out[(SIDE - 1) * out_step] = weights[2 * step];
}
} // namespace

/* [POINTS, channels, out channels]. */
std::vector<float> winograd_weights(const Weights &weights)
{
    const int64_t pairs = weights.group_channels * weights.out_channels;
    std::vector<float> laid_out((size_t)(POINTS * pairs));
    for (int64_t pair = 0; pair < pairs; pair++) {
        double taps[9], columns[SIDE * 3], points[POINTS];
        for (int tap = 0; tap < 9; tap++)
            taps[tap] = weights.at(pair % weights.out_channels, pair / weights.out_channels, tap);
        for (int i = 0; i < 3; i++)
            weights_at_points(taps + i, 3, columns + i, 3);
        for (int i = 0; i < SIDE; i++)
            weights_at_points(columns + i * 3, 1, points + i * SIDE, 1);
        for (int point = 0; point < POINTS; point++)
            laid_out[(size_t)(point * pairs + pair)] = (float)points[point];
    }
    return laid_out;
}

/* A tile costs as much as 4 direct outputs, and its transforms about as much again. */
bool winograd_suits(const Scan &scan)
{
    return scan.pixels() > 8 * Tiles(scan).count;
}

bd_status convolve_by_winograd(Stream &stream, const Scan &scan, float *weights, const float *plain,
                               const Epilogue &epilogue, bd_error *err)
{
    Tiles tiles(scan);
    const int64_t depth = scan.channels, columns = epilogue.channels;
    Memory<float> inputs, products;
    Memory<unsigned> direct;
    BD_TRY(direct.allocate(stream, tiles.count, err));
    BD_TRY(inputs.allocate(stream, POINTS * tiles.count * depth, err));
    BD_TRY(products.allocate(stream, POINTS * tiles.count * columns, err));
    BD_TRY(launch(stream, "winograd_inputs", transform_inputs, grid_for(tiles.count * depth), err, scan,
                  tiles, Divisor(depth), inputs.data()));
    BD_TRY(launch(stream, "winograd_range", find_direct_outputs, grid_for(tiles.count * WARP), err, scan,
                  tiles, inputs.data(), direct.data()));
    Gemm gemm = {tiles.count,
                 columns,
                 depth,
                 {inputs.data(), depth, tiles.count * depth},
                 {weights, columns, depth * columns},
                 {products.data(), columns, tiles.count * columns},
                 POINTS};
    gemm.forbids_tf32 = true; /* the transforms would magnify its rounding */
    BD_TRY(multiply(stream, gemm, err));
    return launch(stream, "winograd_outputs", transform_outputs, grid_for(tiles.count * columns), err, scan,
                  tiles, Divisor(columns), products.data(), direct.data(), plain, epilogue);
}
} // namespace gpu
