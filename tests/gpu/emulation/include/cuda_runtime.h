/* tests/gpu/emulation/include/cuda_runtime.h: as much of CUDA as the module uses, emulated on the host.
 *
 * What CUDA answers with a status, the emulation does too. What CUDA leaves undefined aborts with a message
 * that starts with "emulation:". */
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <math.h>

#define CUDART_VERSION 13000

#define __host__
#define __device__
#define __global__
#define __grid_constant__
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(...)

struct dim3 {
    unsigned x, y, z;
    constexpr dim3(unsigned first = 1, unsigned second = 1, unsigned third = 1) noexcept
        : x(first), y(second), z(third)
    {
    }
};

struct alignas(16) float4 {
    float x, y, z, w;
};

enum cudaError_t {
    cudaSuccess = 0,
    cudaErrorInvalidValue = 1,
    cudaErrorMemoryAllocation = 2,
    cudaErrorInvalidConfiguration = 9,
    cudaErrorInsufficientDriver = 35,
    cudaErrorNoDevice = 100,
    cudaErrorInvalidDevice = 101,
    cudaErrorNoKernelImageForDevice = 209,
    cudaErrorECCUncorrectable = 214,
    cudaErrorInvalidResourceHandle = 400,
    cudaErrorNotReady = 600,
};

enum cudaMemcpyKind {
    cudaMemcpyHostToDevice = 1,
    cudaMemcpyDeviceToHost = 2,
};

enum cudaDeviceAttr {
    cudaDevAttrMultiProcessorCount = 16,
};

enum {
    cudaStreamNonBlocking = 1,
    cudaEventBlockingSync = 1,
    cudaEventDisableTiming = 2,
    cudaHostAllocPortable = 1,
};

struct cudaDeviceProp {
    char name[256];
    size_t totalGlobalMem;
    int major, minor;
};

using cudaStream_t = struct CUstream_st *;
using cudaEvent_t = struct CUevent_st *;

struct cudaLaunchConfig_t {
    dim3 gridDim, blockDim;
    size_t dynamicSmemBytes;
    cudaStream_t stream;
};

const char *cudaGetErrorString(cudaError_t error);
cudaError_t cudaGetLastError();
cudaError_t cudaGetDeviceCount(int *count);
cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int device);
cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr attribute, int device);
cudaError_t cudaSetDevice(int device);
cudaError_t cudaDeviceSynchronize();

cudaError_t cudaMalloc(void **pointer, size_t bytes);
cudaError_t cudaFree(void *pointer);
cudaError_t cudaHostAlloc(void **pointer, size_t bytes, unsigned flags);
cudaError_t cudaFreeHost(void *pointer);
cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream);

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags);
cudaError_t cudaStreamDestroy(cudaStream_t stream);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags);
cudaError_t cudaEventDestroy(cudaEvent_t event);
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream);
cudaError_t cudaEventQuery(cudaEvent_t event);
cudaError_t cudaEventSynchronize(cudaEvent_t event);

namespace emulation
{
cudaError_t launch(const cudaLaunchConfig_t &config, size_t parameter_bytes, std::function<void()> thread);

/* `line` tells one call from another, so that threads which wait in different places are caught. */
void wait_for_block(int line);
uint64_t exchange(unsigned mask, uint64_t value, unsigned lane_difference, int line);

/* Where a kernel finds `bytes` at a device address. */
void *reach(const void *address, size_t bytes, size_t alignment);
} // namespace emulation

/* The arguments are copied now, and the kernel runs when something waits for it. */
template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t *config, void (*kernel)(Parameters...),
                               Arguments &&...arguments)
{
    return [&](Parameters... copies) {
        return emulation::launch(*config, (sizeof copies + ... + 0), [=] { kernel(copies...); });
    }(arguments...);
}

extern dim3 threadIdx, blockIdx, blockDim, gridDim;

inline void __syncthreads(int line = __builtin_LINE())
{
    emulation::wait_for_block(line);
}

inline void __syncwarp(unsigned mask = ~0U, int line = __builtin_LINE())
{
    emulation::exchange(mask, 0, 0, line);
}

template <class T> T __shfl_xor_sync(unsigned mask, T value, int lanes, int line = __builtin_LINE())
{
    static_assert(sizeof value == 4 || sizeof value == 8, "CUDA shuffles 32 or 64 bits");
    uint64_t bits = 0;
    __builtin_memcpy(&bits, &value, sizeof value);
    bits = emulation::exchange(mask, bits, (unsigned)lanes, line);
    __builtin_memcpy(&value, &bits, sizeof value);
    return value;
}

inline int atomicCAS(int *address, int expected, int value)
{
    auto *place = static_cast<int *>(emulation::reach(address, sizeof value, sizeof value));
    int old = *place;
    *place = old == expected ? value : old;
    return old;
}
