/* tests/gpu/emulation/memory.cpp: device memory, pinned memory and copies.
 *
 * A device address is the number of an allocation and an offset within it. It lies outside any address
 * space, so the host crashes if it touches one; kernels and cuBLAS go through reach(), which refuses
 * anything else. */
#include <cstdlib>
#include <cstring>
#include <map>
#include <sys/mman.h>
#include <vector>

#include "emulation/machine.h"

using namespace emulation;

namespace
{
constexpr int OFFSET_BITS = 38;
constexpr uint64_t SLOTS = 1 << 17, FIRST_SLOT = SLOTS;
constexpr uint64_t START = (1ULL << (OFFSET_BITS - 1)) + 256; /* no better aligned than CUDA promises */
constexpr int POISON = 0xff;                                  /* NaN as a float, and -1 as an integer */
constexpr size_t SPARSE_BYTES =
    1 << 30; /* from here on, memory is not poisoned and costs only what is used */

struct Allocation {
    char *data;
    size_t bytes;
    int device;
};

Allocation allocations[SLOTS];
uint64_t next_slot; /* they are taken in turn, so that a freed address stays invalid for long */
auto &pinned = *new std::map<const char *, size_t>; // NOLINT(cert-err58-cpp)

Allocation *allocation_at(const void *address)
{
    uint64_t slot = ((uintptr_t)address >> OFFSET_BITS) - FIRST_SLOT;
    return slot < SLOTS ? &allocations[slot] : nullptr;
}

uint64_t offset_of(const void *address)
{
    return ((uintptr_t)address & ((1ULL << OFFSET_BITS) - 1)) - START;
}

char *obtain(size_t bytes)
{
    if (bytes < SPARSE_BYTES) {
        void *data = malloc(bytes);
        return data ? static_cast<char *>(memset(data, POISON, bytes)) : nullptr;
    }
    void *data =
        mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return data == MAP_FAILED ? nullptr : static_cast<char *>(data);
}

bool is_pinned(const void *address, size_t bytes)
{
    const char *start = static_cast<const char *>(address);
    auto block = pinned.upper_bound(start);
    if (block == pinned.begin())
        return false;
    --block;
    size_t offset = (uintptr_t)start - (uintptr_t)block->first;
    if (offset < block->second && bytes > block->second - offset)
        fault("a copy of %zu bytes runs past the end of pinned memory", bytes);
    return offset < block->second;
}

/* CUDA reads pageable memory before it returns, and pinned memory when the copy runs. */
cudaError_t upload(void *to, const void *from, size_t bytes, cudaStream_t stream)
{
    counts.uploads++;
    counts.uploaded_bytes += (int64_t)bytes;
    counts.overlapped_uploads += others_are_busy(stream);
    if (is_pinned(from, bytes))
        return enqueue(stream, [=] { memcpy(reach(to, bytes, 1), from, bytes); });
    counts.pageable_copies++;
    std::vector<char> staged(static_cast<const char *>(from), static_cast<const char *>(from) + bytes);
    return enqueue(stream, [=] { memcpy(reach(to, bytes, 1), staged.data(), bytes); });
}

cudaError_t download(void *to, const void *from, size_t bytes, cudaStream_t stream)
{
    counts.downloads++;
    counts.downloaded_bytes += (int64_t)bytes;
    cudaError_t status = enqueue(stream, [=] { memcpy(to, reach(from, bytes, 1), bytes); });
    if (status != cudaSuccess || is_pinned(to, bytes))
        return status;
    counts.pageable_copies++;
    finish_stream(stream);
    return health(device_of(stream));
}
} // namespace

/* Kernels spend their time here, and what it does needs no checking. */
__attribute__((no_sanitize("address", "undefined"))) void *emulation::reach(const void *address, size_t bytes,
                                                                            size_t alignment)
{
    uint64_t slot = ((uintptr_t)address >> OFFSET_BITS) - FIRST_SLOT;
    if (slot >= SLOTS)
        fault("the device accessed %p, which is not device memory", address);
    const Allocation &allocation = allocations[slot];
    uint64_t offset = ((uintptr_t)address & ((1ULL << OFFSET_BITS) - 1)) - START;
    if (!allocation.data)
        fault("the device accessed memory that was freed");
    if (offset > allocation.bytes || bytes > allocation.bytes - offset)
        fault("the device accessed %zu bytes at offset %lld of %zu, out of bounds", bytes, (long long)offset,
              allocation.bytes);
    if (offset & (alignment - 1))
        fault("an access of %zu bytes is misaligned", bytes);
    if (allocation.device != running_device)
        fault("device %d accessed the memory of device %d", running_device, allocation.device);
    return allocation.data + offset;
}

cudaError_t cudaMalloc(void **pointer, size_t bytes)
{
    auto held = enter();
    read_control_file();
    if (cudaError_t status = health(current_device))
        return status;
    *pointer = nullptr;
    if (bytes == 0)
        return cudaSuccess;
    Device &device = devices[current_device];
    bool must_fail = settings.fail_alloc > 0 && --settings.fail_alloc == 0;
    bool fits = bytes < START / 2 && (int64_t)bytes <= settings.memory - device.bytes;
    for (uint64_t tries = 0; allocations[next_slot].data && tries < SLOTS; tries++)
        next_slot = (next_slot + 1) % SLOTS;
    char *data = must_fail || !fits || allocations[next_slot].data ? nullptr : obtain(bytes);
    if (!data)
        return answer(cudaErrorMemoryAllocation);
    allocations[next_slot] = {data, bytes, current_device};
    *pointer = reinterpret_cast<void *>((FIRST_SLOT + next_slot) << OFFSET_BITS | START);
    next_slot = (next_slot + 1) % SLOTS;
    device.bytes += (int64_t)bytes;
    counts.device_bytes += (int64_t)bytes;
    counts.allocations++;
    return cudaSuccess;
}

/* As on a real device, this waits for all its work. */
cudaError_t cudaFree(void *pointer)
{
    auto held = enter();
    if (!pointer)
        return health(current_device);
    Allocation *allocation = allocation_at(pointer);
    if (!allocation || !allocation->data || offset_of(pointer) != 0)
        fault("cudaFree was given %p, which is no allocation", pointer);
    finish_device(allocation->device);
    if (allocation->bytes < SPARSE_BYTES)
        free(allocation->data);
    else
        munmap(allocation->data, allocation->bytes);
    allocation->data = nullptr;
    devices[allocation->device].bytes -= (int64_t)allocation->bytes;
    counts.device_bytes -= (int64_t)allocation->bytes;
    return health(allocation->device);
}

cudaError_t cudaHostAlloc(void **pointer, size_t bytes, unsigned flags)
{
    auto held = enter();
    if (flags != cudaHostAllocPortable)
        fault("pinned memory must suit every device");
    if (cudaError_t status = health(current_device))
        return status;
    if (posix_memalign(pointer, 256, bytes) != 0)
        return answer(cudaErrorMemoryAllocation);
    pinned[static_cast<char *>(memset(*pointer, POISON, bytes))] = bytes;
    counts.pinned_bytes += (int64_t)bytes;
    return cudaSuccess;
}

cudaError_t cudaFreeHost(void *pointer)
{
    auto held = enter();
    if (!pointer)
        return cudaSuccess;
    auto block = pinned.find(static_cast<char *>(pointer));
    if (block == pinned.end())
        fault("cudaFreeHost was given %p, which is not pinned memory", pointer);
    finish_device(current_device);
    counts.pinned_bytes -= (int64_t)block->second;
    pinned.erase(block);
    free(pointer);
    return health(current_device);
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream)
{
    auto held = enter();
    if (bytes == 0)
        return health(device_of(stream));
    if (!allocation_at(to) != (kind == cudaMemcpyDeviceToHost) ||
        !allocation_at(from) != (kind == cudaMemcpyHostToDevice))
        fault("a copy's direction does not fit its addresses");
    return (kind == cudaMemcpyHostToDevice ? upload : download)(to, from, bytes, stream);
}
