/* src/gpu/walk.cuh: from a thread's number to the elements that it works on. */
#pragma once

#include <algorithm>
#include <array>

#include "gpu/stream.h"

namespace gpu
{
/* A GPU has no instruction for division, so the host prepares a multiplier that serves below 2^31. */
struct Divisor {
    int64_t value = 1;
    uint32_t multiplier = 1, shift = 0;

    Divisor() = default;

    explicit Divisor(int64_t divisor) : value(divisor)
    {
        if (divisor < 2 || divisor > INT32_MAX)
            return;
        shift = 64 - __builtin_clzll(divisor - 1);
        multiplier = (uint32_t)((((1ULL << shift) - divisor) << 32) / divisor + 1);
    }

    /* Leaves the quotient in `n`, which is not negative, and returns the remainder. */
    __host__ __device__ __forceinline__ int split(int &n) const
    {
        int whole = n;
        n = (int)(((uint32_t)((uint64_t)(uint32_t)n * multiplier >> 32) + (uint32_t)n) >> shift);
        return whole - n * (int)value;
    }

    __host__ __device__ __forceinline__ int64_t split(int64_t &n) const
    {
        if ((n | value) <= INT32_MAX) {
            int small = (int)n, rest = split(small);
            n = small;
            return rest;
        }
        int64_t whole = n;
        n /= value;
        return whole - n * value;
    }
};

/* The elements of N operands in one order, the first axis fastest. Steps may count bytes or elements. */
template <int N> struct Walk {
    struct Offsets {
        int64_t of[N];
    };

    struct Axis {
        Divisor extent;
        int64_t steps[N];
    };

    int64_t count = 1;
    int rank = 0;
    Axis axes[ND_MAX_RANK] = {};

    /* Adds a slower axis, which becomes part of the last one if it continues that in every operand. */
    void add(int64_t extent, const std::array<int64_t, N> &steps)
    {
        count *= extent;
        if (extent <= 1)
            return;
        bool continues = rank > 0;
        for (int i = 0; continues && i < N; i++)
            continues = steps[i] == axes[rank - 1].steps[i] * axes[rank - 1].extent.value;
        if (!continues)
            std::copy(steps.begin(), steps.end(), axes[rank++].steps);
        axes[rank - 1].extent = Divisor(axes[rank - 1].extent.value * extent);
    }

    __host__ __device__ __forceinline__ Offsets at(int64_t index) const
    {
        Offsets offsets = {};
#pragma unroll 1
        for (int axis = 0; axis < rank; axis++) {
            int64_t position = axis + 1 < rank ? axes[axis].extent.split(index) : index;
            for (int i = 0; i < N; i++)
                offsets.of[i] += position * axes[axis].steps[i];
        }
        return offsets;
    }
};

inline int64_t byte_step(const nd_array &a, int axis)
{
    return a.strides[axis] * (int64_t)nd_dtype_size(a.dtype);
}

/* Whether each address or number is a multiple of a power of two. */
template <class... Values> bool are_multiples(int64_t unit, Values... values)
{
    return (((uintptr_t)values | ...) & (unit - 1)) == 0;
}
} // namespace gpu
