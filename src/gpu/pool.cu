/* Pooling. A thread has N channels of one output pixel. */
#include "gpu/elements.cuh"
#include "gpu/scan.cuh"

#include "core/ops/scalar.h"

namespace gpu
{
namespace
{
__device__ __forceinline__ float counted_taps(const Scan &scan, const Scan::Origin &from, bool counts_padding)
{
    float count = 1;
#pragma unroll
    for (int axis = 0; axis < 2; axis++) {
        Scan::Range taps = scan.taps_within(axis, from.at[axis], counts_padding ? -scan.before[axis] : 0,
                                            scan.size[axis] + (counts_padding ? scan.after[axis] : 0));
        count *= (float)(taps.end - taps.begin);
    }
    return fmaxf(count, 1);
}

template <int N>
__global__ void __launch_bounds__(THREADS)
    pool(const Scan scan, const int kind, const Divisor items_per_pixel, float *const out)
{
    int64_t item = thread_number(), pixel = item, channel = items_per_pixel.split(pixel) * N;
    if (pixel >= scan.pixels())
        return;
    Scan::Origin from = scan.origin(pixel);
    Floats<N> results;
    for (float &result : results.at)
        result = kind == ND_POOL_MAX ? -INFINITY : 0;
    scan.each_tap(from, [&](int64_t, const float *in) {
        Floats<N> x = load_floats<N>(in + channel);
        for (int i = 0; i < N; i++)
            results.at[i] =
                kind == ND_POOL_MAX ? scalar_max_nan(results.at[i], x.at[i]) : results.at[i] + x.at[i];
    });
    if (kind != ND_POOL_MAX) {
        float count = counted_taps(scan, from, kind == ND_POOL_AVERAGE_PADDED);
        for (float &result : results.at)
            result /= count;
    }
    store_floats(out + item * N, results);
}

bool is_global(const Scan &scan)
{
    for (int axis = 0; axis < 2; axis++)
        if (scan.window[axis] != scan.size[axis] || scan.dilation[axis] != 1 || scan.before[axis] != 0 ||
            scan.out_size[axis].value != 1)
            return false;
    return true;
}

/* A reduction shares a large window among threads. */
bd_status pool_globally(Stream &stream, const nd_job &pooling, bd_error *err)
{
    nd_job job = {ND_JOB_REDUCE, pooling.op == ND_POOL_MAX ? ND_REDUCE_MAX : ND_REDUCE_MEAN};
    job.axes = ND_AXIS(1) | ND_AXIS(2);
    for (int i = 0; i < 2; i++)
        job.operands[i] = nd_borrow(pooling.operands[i].data, ND_F32, &pooling.operands[i].shape);
    const nd_job *list = &job;
    return run_reduce(stream, {&list, 1}, err);
}
} // namespace

bd_status run_pool(Stream &stream, const nd_job &job, bd_error *err)
{
    Scan scan;
    BD_TRY(scan.read(job, err));
    if (is_global(scan))
        return pool_globally(stream, job, err);
    auto *out = static_cast<float *>(job.operands[0].data);
    int width = scan.channels % 4 == 0 && are_multiples(16, scan.x, out) ? 4 : 1;
    return launch(stream, "pool", width == 4 ? pool<4> : pool<1>,
                  grid_for(scan.pixels() * scan.channels / width), err, scan, job.op,
                  Divisor(scan.channels / width), out);
}
} // namespace gpu
