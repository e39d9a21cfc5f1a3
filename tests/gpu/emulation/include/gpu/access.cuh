/* tests/gpu/emulation/include/gpu/access.cuh: stands in for src/gpu/access.cuh, and checks each access. */
#pragma once

#include <cuda_runtime.h>

namespace emulation
{
void *shared_memory(size_t bytes);
}

namespace gpu
{
/* Hides the C library's, which is exact wherever it can be. CUDA's is not. */
inline double pow(double x, double y)
{
    double power = ::pow(x, y);
    return isnormal(power) ? nextafter(power, 0) : power;
}

template <class T> T load(const T *address)
{
    T value;
    __builtin_memcpy(&value, emulation::reach(address, sizeof(T), alignof(T)), sizeof(T));
    return value;
}

template <class T> void store(T *address, const T &value)
{
    __builtin_memcpy(emulation::reach(address, sizeof(T), alignof(T)), &value, sizeof(T));
}

template <class T> const T &refer(const T *address)
{
    return *static_cast<const T *>(emulation::reach(address, sizeof(T), alignof(T)));
}

template <class T> T &shared()
{
    return *static_cast<T *>(emulation::shared_memory(sizeof(T)));
}
} // namespace gpu
