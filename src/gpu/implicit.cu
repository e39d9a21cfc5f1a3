/* Convolution as a product with a row for each output pixel, and a depth of the window's
 * taps times a group's channels. A block makes a tile of it, and each thread 8 by 8 sums of that in
 * registers. While one slab of the depth is multiplied from shared memory, the next is on its way from the
 * images. */
#include "gpu/conv.cuh"

namespace gpu
{
namespace
{
constexpr int TILE_THREADS = 128, TILE_ROWS = 128, TILE_COLUMNS = 64, SLAB = 16;
constexpr int ROW_QUADS = TILE_ROWS / 4, COLUMN_QUADS = TILE_COLUMNS / 4;

/* What a thread fetches of each slab: a quad of the depth for some rows, and some quads of the weights. */
constexpr int FETCHERS_PER_ROW = SLAB / 4, ROWS_AT_ONCE = TILE_THREADS / FETCHERS_PER_ROW;
constexpr int FETCHED_ROWS = TILE_ROWS / ROWS_AT_ONCE, FETCHED_QUADS = SLAB * COLUMN_QUADS / TILE_THREADS;

struct Slab {
    Floats<4> inputs[SLAB][ROW_QUADS + 1]; /* the spare quad spreads the stores over the banks */
    Floats<4> weights[SLAB * COLUMN_QUADS];
};

struct Problem {
    Scan scan;
    const Floats<4> *weights; /* [groups, column tiles, slabs] of Slab::weights, padded with zeros */
    int depth, slabs;
    Divisor group_channels, window_width;
    Divisor column_tiles, groups;
    int64_t group_outputs;
};

/* N channels are read at once. */
template <int N> struct Fetcher {
    Scan::Origin origins[FETCHED_ROWS];
    const Floats<4> *next_weights;
    Floats<4> inputs[FETCHED_ROWS], weights[FETCHED_QUADS];

    __device__ __forceinline__ Fetcher(const Problem &p, int64_t first_row, int64_t group,
                                       int64_t column_tile)
    {
#pragma unroll
        for (int i = 0; i < FETCHED_ROWS; i++) {
            int64_t row = first_row + threadIdx.x / FETCHERS_PER_ROW + i * ROWS_AT_ONCE;
            origins[i] = p.scan.origin(BD_MIN(row, p.scan.pixels() - 1));
            origins[i].image = p.scan.pixel_at(origins[i].image, origins[i].at[0], origins[i].at[1]) +
                               group * p.group_channels.value;
        }
        next_weights = p.weights +
                       (group * p.column_tiles.value + column_tile) * p.slabs * SLAB * COLUMN_QUADS +
                       threadIdx.x;
    }

    __device__ __forceinline__ void fetch(const Problem &p, int slab)
    {
#pragma unroll
        for (int part = 0; part < 4; part += N) {
            int place = slab * SLAB + (int)threadIdx.x % FETCHERS_PER_ROW * 4 + part, tap = place;
            int channel = p.group_channels.split(tap);
            int across = p.window_width.split(tap) * p.scan.dilation[1];
            int down = place < p.depth ? tap * p.scan.dilation[0] : 0;
            int64_t offset = ((int64_t)down * p.scan.size[1] + across) * p.scan.channels + channel;
#pragma unroll
            for (int i = 0; i < FETCHED_ROWS; i++) {
                bool is_there =
                    place < p.depth && p.scan.holds(origins[i].at[0] + down, origins[i].at[1] + across);
                Floats<N> x = is_there ? load_floats<N>(origins[i].image + offset) : Floats<N>{};
                for (int j = 0; j < N; j++)
                    inputs[i].at[part + j] = x.at[j];
            }
        }
#pragma unroll
        for (int i = 0; i < FETCHED_QUADS; i++, next_weights += TILE_THREADS)
            weights[i] = load(next_weights);
    }

    __device__ __forceinline__ void deliver(Slab &slab) const
    {
#pragma unroll
        for (int i = 0; i < FETCHED_ROWS; i++) {
            unsigned row = threadIdx.x / FETCHERS_PER_ROW + i * ROWS_AT_ONCE;
            for (int j = 0; j < 4; j++)
                slab.inputs[threadIdx.x % FETCHERS_PER_ROW * 4 + j][row / 4].at[row % 4] = inputs[i].at[j];
        }
#pragma unroll
        for (int i = 0; i < FETCHED_QUADS; i++)
            slab.weights[threadIdx.x + i * TILE_THREADS] = weights[i];
    }
};

/* A thread's rows are a quad in each half of the tile, and so are its columns, so that a warp's reads of
 * shared memory fall in different banks. */
struct Sums {
    Floats<4> of[8][2];

    static __device__ __forceinline__ int row_quad(int half)
    {
        return (int)threadIdx.x / (COLUMN_QUADS / 2) + half * ROW_QUADS / 2;
    }

    static __device__ __forceinline__ int column_quad(int half)
    {
        return (int)threadIdx.x % (COLUMN_QUADS / 2) + half * COLUMN_QUADS / 2;
    }

    __device__ __forceinline__ void add_products(const Slab &slab)
    {
#pragma unroll
        for (int k = 0; k < SLAB; k++) {
            Floats<4> x[] = {slab.inputs[k][row_quad(0)], slab.inputs[k][row_quad(1)]};
            Floats<4> w[] = {slab.weights[k * COLUMN_QUADS + column_quad(0)],
                             slab.weights[k * COLUMN_QUADS + column_quad(1)]};
#pragma unroll
            for (int row = 0; row < 8; row++)
#pragma unroll
                for (int column = 0; column < 8; column++)
                    of[row][column / 4].at[column % 4] +=
                        x[row / 4].at[row % 4] * w[column / 4].at[column % 4];
        }
    }

    /* Calls visit(N sums, their output pixel, their first channel) for all that lie in the output. */
    template <int N, class Visit>
    __device__ __forceinline__ void each(const Problem &p, int64_t first_row, int64_t group,
                                         int64_t column_tile, Visit visit)
    {
#pragma unroll
        for (int row = 0; row < 8; row++)
#pragma unroll
            for (int column = 0; column < 8; column += N) {
                int64_t pixel = first_row + row_quad(row / 4) * 4 + row % 4;
                int64_t channel = column_tile * TILE_COLUMNS + column_quad(column / 4) * 4 + column % 4;
                if (pixel < p.scan.pixels() && channel < p.group_outputs)
                    visit(&of[row][column / 4].at[column % 4], pixel, group * p.group_outputs + channel);
            }
    }
};

template <int N, int STORED>
__global__ void __launch_bounds__(TILE_THREADS, 3) convolve(const Problem p, const Epilogue epilogue)
{
    Slab(&slabs)[2] = shared<Slab[2]>();
    int64_t tile = blockIdx.x, column_tile = p.column_tiles.split(tile), group = p.groups.split(tile);
    int64_t first_row = tile * TILE_ROWS;
    Fetcher<N> fetcher(p, first_row, group, column_tile);
    fetcher.fetch(p, 0);
    Sums sums = {};
    sums.each<STORED>(p, first_row, group, column_tile, [&](float *own, int64_t pixel, int64_t channel) {
        Floats<STORED> addends = epilogue.addends<STORED>(pixel, channel);
        for (int i = 0; i < STORED; i++)
            own[i] = addends.at[i];
    });
    /* One barrier is enough: who delivers to a slab has passed the barrier that followed its last reading. */
    for (int slab = 0; slab < p.slabs; slab++) {
        fetcher.deliver(slabs[slab % 2]);
        __syncthreads();
        if (slab + 1 < p.slabs)
            fetcher.fetch(p, slab + 1);
        sums.add_products(slabs[slab % 2]);
    }
    sums.each<STORED>(p, first_row, group, column_tile,
                      [&](const float *own, int64_t pixel, int64_t channel) {
                          Floats<STORED> finished;
                          for (int i = 0; i < STORED; i++)
                              finished.at[i] = own[i];
                          epilogue.finish(finished, pixel, channel);
                      });
}
} // namespace

std::vector<float> implicit_weights(const Weights &weights)
{
    int64_t outputs = weights.out_channels / weights.groups,
            column_tiles = bd_ceil_div(outputs, TILE_COLUMNS);
    int64_t depth = weights.taps * weights.group_channels, padded_depth = bd_ceil_div(depth, SLAB) * SLAB;
    std::vector<float> laid_out((size_t)(weights.groups * column_tiles * padded_depth * TILE_COLUMNS));
    for (int64_t out_channel = 0; out_channel < weights.out_channels; out_channel++) {
        int64_t column = out_channel % outputs,
                tile = out_channel / outputs * column_tiles + column / TILE_COLUMNS;
        float *to = &laid_out[(size_t)(tile * padded_depth * TILE_COLUMNS + column % TILE_COLUMNS)];
        for (int64_t tap = 0, place = 0; tap < weights.taps; tap++)
            for (int64_t channel = 0; channel < weights.group_channels; channel++, place++)
                to[place * TILE_COLUMNS] = weights.at(out_channel, channel, tap);
    }
    return laid_out;
}

bd_status convolve_implicitly(Stream &stream, const Scan &scan, const float *weights, int64_t groups,
                              const Epilogue &epilogue, bd_error *err)
{
    int64_t channels = scan.channels / groups, outputs = epilogue.channels / groups;
    int depth = (int)channels * scan.window[0] * scan.window[1];
    Problem p = {scan,
                 reinterpret_cast<const Floats<4> *>(weights),
                 depth,
                 (int)bd_ceil_div(depth, SLAB),
                 Divisor(channels),
                 Divisor(scan.window[1]),
                 Divisor(bd_ceil_div(outputs, TILE_COLUMNS)),
                 Divisor(groups),
                 outputs};
    bool loads_quads = channels % 4 == 0 && are_multiples(16, scan.x);
    bool stores_quads = outputs % 4 == 0 && epilogue.is_wide();
    Grid grid = {bd_ceil_div(scan.pixels(), TILE_ROWS) * groups * p.column_tiles.value, TILE_THREADS,
                 sizeof(Slab[2])};
    auto kernel = !stores_quads ? convolve<1, 1> : loads_quads ? convolve<4, 4> : convolve<1, 4>;
    return launch(stream, "implicit_conv", kernel, grid, err, p, epilogue);
}
} // namespace gpu
