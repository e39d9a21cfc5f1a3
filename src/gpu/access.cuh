/* src/gpu/access.cuh: how kernels reach memory. They never dereference a device pointer themselves, so that
 * the emulation in tests/gpu, which has its own version of this one file, can check every access. */
#pragma once

#include <cuda_runtime.h>

namespace gpu
{
/* Of an address from a table, the compiler could not otherwise tell that it is not in shared memory. */
template <class T> __device__ __forceinline__ T load(const T *address)
{
    __builtin_assume(__isGlobal(address));
    return *address;
}

template <class T> __device__ __forceinline__ void store(T *address, const T &value)
{
    __builtin_assume(__isGlobal(address));
    *address = value;
}

/* After a branch, nvcc splits a plain assignment into four stores. This is the same store by name. */
__device__ __forceinline__ void store(float4 *address, const float4 &value)
{
    __stwb(address, value);
}

/* For a record in a table, of which only some fields are read. */
template <class T> __device__ __forceinline__ const T &refer(const T *address)
{
    return *address;
}

/* The block's shared memory. The launch must have asked for sizeof(T) bytes. */
template <class T> __device__ __forceinline__ T &shared()
{
    extern __shared__ float4 block_memory[];
    return *reinterpret_cast<T *>(block_memory);
}
} // namespace gpu
