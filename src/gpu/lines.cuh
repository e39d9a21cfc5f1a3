/* src/gpu/lines.cuh: how a block shares out work along axes. A line is the elements that give one result, as
 * a TAD is. Each gets a power of two of the block's threads, which are called its lanes. */
#pragma once

#include "gpu/elements.cuh"
#include "gpu/launch.cuh"

namespace gpu
{
/* Operand 0 is the output, then come x and perhaps y. Steps count bytes. */
struct Lines {
    Walk<3> starts, along; /* `along` counts the last axis fastest */
    char *data[3];
    int lanes;
    int lane_distance; /* between the numbers of a line's threads: 1, or all lines' first lanes come first */

    explicit Lines(const nd_job &job)
    {
        const nd_array *operands = job.operands;
        for (int i = 0; i < 3; i++)
            data[i] = static_cast<char *>(operands[i].data);
        for (int axis = operands[1].shape.rank - 1; axis >= 0; axis--) {
            bool is_along = job.axes & ND_AXIS(axis);
            std::array<int64_t, 3> steps = {};
            for (int i = 0; i < 3; i++)
                steps[i] = operands[i].shape.dims[axis] > 1 ? byte_step(operands[i], axis) : 0;
            (is_along ? along : starts).add(operands[1].shape.dims[axis], steps);
        }
        share_out(starts.rank > 0 && labs(starts.axes[0].steps[1]) < labs(along.axes[0].steps[1]));
    }

    /* Neighbouring threads should read neighbouring memory: along a line, or across lines that lie closer. */
    void share_out(bool goes_across)
    {
        constexpr int MIN_PER_LANE = 8;
        int most = goes_across ? THREADS / (int)BD_MIN(starts.count, WARP) : THREADS;
        for (lanes = 1; lanes * 2 <= most && lanes * 2 * MIN_PER_LANE <= along.count;)
            lanes *= 2;
        lane_distance = goes_across ? THREADS / lanes : 1;
    }

    __host__ __device__ int per_block() const
    {
        return THREADS / lanes;
    }

    int64_t blocks() const
    {
        return bd_ceil_div(starts.count, per_block());
    }
};

/* A thread's place. One that has no line still takes part in its block's barriers. */
struct Lane {
    int index, count, distance;
    int64_t line;
    int64_t length; /* 0 if there is no line */
    bool has_line;
    char *starts[3];

    __device__ __forceinline__ Lane(const Lines &lines, int64_t block)
        : count(lines.lanes), distance(lines.lane_distance)
    {
        int thread = (int)threadIdx.x;
        index = thread / distance % count;
        line = block * lines.per_block() + (distance == 1 ? thread / count : thread % distance);
        has_line = line < lines.starts.count;
        length = has_line ? lines.along.count : 0;
        Walk<3>::Offsets offsets = lines.starts.at(has_line ? line : 0);
        for (int i = 0; i < 3; i++)
            starts[i] = lines.data[i] ? lines.data[i] + offsets.of[i] : nullptr;
    }

    /* Joins the values of the line's lanes, in one order, and gives each of them the result. */
    template <class T, class Join> __device__ __forceinline__ T join(T value, T *slots, Join both) const
    {
        int thread = (int)threadIdx.x;
        if (count == 1)
            return value;
        slots[thread] = value;
        __syncthreads();
        for (int half = count / 2; half > 0; half /= 2) {
            if (index < half)
                slots[thread] = both(slots[thread], slots[thread + half * distance]);
            __syncthreads();
        }
        return slots[thread - index * distance];
    }
};
} // namespace gpu
