/* Layer and RMS normalisation. A warp has one row, which it keeps in
 * registers as far as it fits. Nothing is stored before its last reading, so the output may be x. */
#include "gpu/elements.cuh"
#include "gpu/launch.cuh"

namespace gpu
{
namespace
{
constexpr int HELD = 8; /* loads for each lane: rows of up to 1024 floats are read only once */

struct Norm {
    const float *x, *scale, *bias;
    float *out;
    int64_t rows, length;
    float epsilon;
    bool is_rms;
};

template <int N> struct Row {
    const Norm &norm;
    int64_t start;
    Floats<N> held[HELD];

    __device__ __forceinline__ Row(const Norm &given, int64_t index)
        : norm(given), start(index * given.length)
    {
#pragma unroll
        for (int i = 0; i < HELD; i++)
            held[i] = place(i) < norm.length ? input(place(i)) : Floats<N>{};
    }

    static __device__ __forceinline__ int64_t place(int64_t turn)
    {
        return (turn * WARP + threadIdx.x % WARP) * N;
    }

    __device__ __forceinline__ Floats<N> input(int64_t at) const
    {
        return load_floats<N>(norm.x + start + at);
    }

    /* Calls visit(values, their place in the row) for this lane's share. */
    template <class Visit> __device__ __forceinline__ void each(Visit visit) const
    {
#pragma unroll
        for (int i = 0; i < HELD; i++)
            if (place(i) < norm.length)
                visit(held[i], place(i));
        for (int64_t at = place(HELD); at < norm.length; at += WARP * N)
            visit(input(at), at);
    }

    template <class Term> __device__ __forceinline__ float mean_of(Term term) const
    {
        float sum = 0;
        each([&](Floats<N> x, int64_t) {
            for (float value : x.at)
                sum += term(value);
        });
        return sum_of_lanes<WARP>(sum) / (float)norm.length;
    }
};

template <int N>
__global__ void __launch_bounds__(THREADS) normalize(const __grid_constant__ Tasks<Norm> tasks)
{
    int64_t block;
    const Norm norm = tasks.find(block);
    int64_t index = block * (THREADS / WARP) + threadIdx.x / WARP;
    if (index >= norm.rows)
        return;
    Row<N> row(norm, index);
    float mean = norm.is_rms ? 0 : row.mean_of([](float x) { return x; });
    float factor = 1 / sqrtf(row.mean_of([&](float x) { return (x - mean) * (x - mean); }) + norm.epsilon);
    row.each([&](Floats<N> x, int64_t at) {
        Floats<N> scale = norm.scale ? load_floats<N>(norm.scale + at) : Floats<N>{};
        Floats<N> out = norm.bias ? load_floats<N>(norm.bias + at) : Floats<N>{};
        for (int i = 0; i < N; i++)
            out.at[i] += (x.at[i] - mean) * factor * (norm.scale ? scale.at[i] : 1);
        store_floats(norm.out + row.start + at, out);
    });
}
} // namespace

bd_status run_norm(Stream &stream, Jobs jobs, bd_error *err)
{
    TaskList<Norm> list;
    bool is_wide = true;
    for (const nd_job *job : jobs) {
        auto operand = [&](int i) { return static_cast<float *>(job->operands[i].data); };
        const int64_t *dims = job->operands[1].shape.dims;
        Norm norm = {operand(1), operand(2), operand(3),        operand(0),
                     dims[0],    dims[1],    (float)job->alpha, job->op == ND_NORM_RMS};
        is_wide &= norm.length % 4 == 0 && are_multiples(16, norm.x, norm.scale, norm.bias, norm.out);
        list.add(norm, grid_for(norm.rows * WARP).blocks);
    }
    return list.launch(stream, "norm", is_wide ? normalize<4> : normalize<1>, err);
}
} // namespace gpu
