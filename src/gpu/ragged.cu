/* Products of unlike shapes in one launch, which cuBLAS cannot do. A block makes one tile
 * of one matrix, and each thread 4 by 4 sums of that. */
#include "gpu/blas.h"
#include "gpu/launch.cuh"

namespace gpu
{
namespace
{
constexpr int SIDE = 16, OWN = 4, TILE = SIDE * OWN, SLAB = 16;
static_assert(SIDE * SIDE == THREADS);

/* The rows of a, or the columns of b. */
template <class T> struct Factor {
    const T *data;
    int64_t lines, line_step, depth_step;
};

template <class T> struct Product {
    Factor<T> a, b;
    T *out;
    int64_t out_pitch, depth;
    T alpha, beta;
    Divisor column_tiles, row_tiles;
    Walk<3> matrices; /* of out, a and b */
};

template <class T> struct Slabs {
    T a[SLAB][TILE + 1], b[SLAB][TILE + 1]; /* the spare element spreads the stores over the banks */
};

/* Neighbouring threads read along whichever axis is dense. What lies outside the matrix is zeros. */
template <class T>
__device__ __forceinline__ void fetch(T (&slab)[SLAB][TILE + 1], const Factor<T> &factor, int64_t matrix,
                                      int64_t first_line, int64_t first_place, int64_t depth)
{
    for (int i = (int)threadIdx.x; i < SLAB * TILE; i += THREADS) {
        int down = factor.depth_step == 1 ? i % SLAB : i / TILE;
        int across = factor.depth_step == 1 ? i / SLAB : i % TILE;
        int64_t line = first_line + across, place = first_place + down;
        bool is_there = line < factor.lines && place < depth;
        slab[down][across] =
            is_there ? load(factor.data + matrix + line * factor.line_step + place * factor.depth_step) : 0;
    }
}

template <class T>
__global__ void __launch_bounds__(THREADS) multiply_tiles(const __grid_constant__ Tasks<Product<T>> tasks)
{
    Slabs<T> &slabs = shared<Slabs<T>>();
    int64_t tile;
    const Product<T> &p = tasks.find(tile);
    const int64_t first_column = p.column_tiles.split(tile) * TILE,
                  first_row = p.row_tiles.split(tile) * TILE;
    const Walk<3>::Offsets matrix = p.matrices.at(tile);
    const int own_row = (int)threadIdx.x / SIDE, own_column = (int)threadIdx.x % SIDE;
    T sums[OWN * OWN] = {};
    for (int64_t place = 0; place < p.depth; place += SLAB) {
        fetch(slabs.a, p.a, matrix.of[1], first_row, place, p.depth);
        fetch(slabs.b, p.b, matrix.of[2], first_column, place, p.depth);
        __syncthreads();
#pragma unroll
        for (int k = 0; k < SLAB; k++)
#pragma unroll
            for (int i = 0; i < OWN * OWN; i++)
                sums[i] += slabs.a[k][own_row + i / OWN * SIDE] * slabs.b[k][own_column + i % OWN * SIDE];
        __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < OWN * OWN; i++) {
        int64_t row = first_row + own_row + i / OWN * SIDE,
                column = first_column + own_column + i % OWN * SIDE;
        if (row >= p.a.lines || column >= p.b.lines)
            continue;
        T *to = p.out + matrix.of[0] + row * p.out_pitch + column;
        store(to, p.alpha * sums[i] + (p.beta == 0 ? 0 : p.beta * load(to)));
    }
}

template <class T> Product<T> product_of(const nd_job &job)
{
    const nd_array &out = job.operands[0], &a = job.operands[1], &b = job.operands[2];
    const int last = out.shape.rank - 1;
    const int64_t rows = out.shape.dims[last - 1], columns = out.shape.dims[last];
    return {{static_cast<const T *>(a.data), rows, a.strides[last - 1], a.strides[last]},
            {static_cast<const T *>(b.data), columns, b.strides[last], b.strides[last - 1]},
            static_cast<T *>(out.data),
            out.strides[last - 1],
            a.shape.dims[last],
            (T)job.alpha,
            (T)job.beta,
            Divisor(bd_ceil_div(columns, TILE)),
            Divisor(bd_ceil_div(rows, TILE)),
            matrices_of(job)};
}

template <class T> bd_status launch_products(Stream &stream, Jobs jobs, bd_error *err)
{
    TaskList<Product<T>> list;
    for (const nd_job *job : jobs) {
        Product<T> p = product_of<T>(*job);
        list.add(p, p.matrices.count * p.row_tiles.value * p.column_tiles.value);
    }
    return list.template launch<Slabs<T>>(stream, "ragged_gemm", multiply_tiles<T>, err);
}
} // namespace

bd_status multiply_ragged(Stream &stream, Jobs jobs, bd_error *err)
{
    return jobs.first().operands[0].dtype == ND_F64 ? launch_products<double>(stream, jobs, err)
                                                    : launch_products<float>(stream, jobs, err);
}
} // namespace gpu
