/* src/gpu/launch.cuh: launching a kernel, for one job or for a table of them. */
#pragma once

#include <vector>

#include "gpu/access.cuh"
#include "gpu/jobs.h"
#include "gpu/walk.cuh"

namespace gpu
{
constexpr int WARP = 32, THREADS = 256;
constexpr unsigned ALL_LANES = ~0U;

struct Grid {
    int64_t blocks;
    int threads = THREADS;
    size_t shared_bytes = 0;
};

/* A thread for each item. */
inline Grid grid_for(int64_t items)
{
    return {bd_ceil_div(items, THREADS)};
}

__device__ __forceinline__ int64_t thread_number()
{
    return (int64_t)blockIdx.x * THREADS + threadIdx.x;
}

template <class... Parameters, class... Arguments>
BD_MUST_USE bd_status launch(Stream &stream, const char *name, void (*kernel)(Parameters...), Grid grid,
                             bd_error *err, const Arguments &...arguments)
{
    if (grid.blocks > INT32_MAX)
        return gpu_fail(err, BD_UNSUPPORTED, "%s has more elements than one launch can take", name);
    cudaLaunchConfig_t config = {};
    config.gridDim = dim3((unsigned)grid.blocks);
    config.blockDim = dim3((unsigned)grid.threads);
    config.dynamicSmemBytes = grid.shared_bytes;
    config.stream = stream.queue;
    BD_TRY(check(cudaLaunchKernelEx(&config, kernel, arguments...), name, err));
    return after_launch(stream, name, err);
}

/* A task is a job as its kernel wants it, and has a run of the launch's blocks. A lone task travels as a
 * parameter, and more as a table in device memory. */
template <class Task> struct Tasks {
    struct Entry {
        int64_t first_block;
        Task task;
    };

    Task lone;
    const Entry *table;
    int count;

    /* This block's task, and the block's number within it. */
    __device__ __forceinline__ const Task &find(int64_t &block) const
    {
        block = blockIdx.x;
        if (!table)
            return lone;
        int low = 0;
        for (int high = count; high - low > 1;) {
            int middle = low + (high - low) / 2;
            if (refer(table + middle).first_block <= block)
                low = middle;
            else
                high = middle;
        }
        block -= refer(table + low).first_block;
        return refer(table + low).task;
    }
};

template <class Task> class TaskList
{
  public:
    void add(const Task &task, int64_t blocks)
    {
        entries_.push_back({blocks_, task});
        blocks_ += blocks;
    }

    bool is_empty() const
    {
        return entries_.empty();
    }

    /* The kernel's first parameter gets the tasks. `Shared` is what it keeps in shared memory. */
    template <class Shared = void, int threads = THREADS, class Kernel, class... Arguments>
    BD_MUST_USE bd_status launch(Stream &stream, const char *name, Kernel kernel, bd_error *err,
                                 const Arguments &...arguments) const
    {
        void *table = nullptr;
        if (entries_.size() > 1)
            BD_TRY(core->stage(stream.owner, entries_.data(), entries_.size() * sizeof(Entry), &table, err));
        Tasks<Task> tasks = {entries_[0].task, static_cast<const Entry *>(table), (int)entries_.size()};
        Grid grid = {blocks_, threads};
        if constexpr (!std::is_void_v<Shared>)
            grid.shared_bytes = sizeof(Shared);
        return gpu::launch(stream, name, kernel, grid, err, tasks, arguments...);
    }

  private:
    using Entry = typename Tasks<Task>::Entry;

    std::vector<Entry> entries_;
    int64_t blocks_ = 0;
};

/* Combines the values of each `lanes` neighbours in a warp, and gives all of them the result. */
template <int lanes, class Combine>
__device__ __forceinline__ float across_lanes(float value, Combine combine)
{
#pragma unroll
    for (int distance = lanes / 2; distance > 0; distance /= 2)
        value = combine(value, __shfl_xor_sync(ALL_LANES, value, distance));
    return value;
}

template <int lanes> __device__ __forceinline__ float sum_of_lanes(float value)
{
    return across_lanes<lanes>(value, [](float a, float b) { return a + b; });
}
} // namespace gpu
