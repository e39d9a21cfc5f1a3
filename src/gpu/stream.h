/* src/gpu/stream.h: what all of the module works with: core's functions, a stream, and checked statuses. */
#pragma once

#include <cublas_v2.h>
#include <cuda_runtime.h>

extern "C" {
#include "base/util.h"
#include "core/device/backend.h"
#include "core/ops/elementwise.h"
#include "core/ops/reduce.h"
}

struct nd_backend_stream {
    int device, multiprocessors;
    nd_device_options options;
    nd_stream *owner;
    cudaStream_t queue;
    cudaEvent_t finished;
    cublasHandle_t blas;
};

/* bd_fail, for a module that links no base. */
#define gpu_fail(err, status, ...) (gpu::core->set_error((err), (status), __VA_ARGS__), (status))

namespace gpu
{
using Stream = nd_backend_stream;

extern const nd_core *core;

/* Turn the result of `what`, which was done on the current device, into a status as backend.h has them. */
BD_MUST_USE bd_status check(cudaError_t result, const char *what, bd_error *err);
BD_MUST_USE bd_status check(cublasStatus_t result, const char *what, bd_error *err);

/* Follows each launch, for the options `debug` and `verbose`. */
BD_MUST_USE bd_status after_launch(Stream &stream, const char *name, bd_error *err);

/* Device memory from core's cache. It may go out of scope as soon as the work on it is queued. */
template <class T> class Memory
{
  public:
    Memory() = default;
    Memory(const Memory &) = delete;
    Memory &operator=(const Memory &) = delete;

    ~Memory()
    {
        core->release(block_);
    }

    BD_MUST_USE bd_status allocate(Stream &stream, int64_t count, bd_error *err)
    {
        return core->allocate(stream.owner, (size_t)count * sizeof(T), &block_, &address_, err);
    }

    /* NULL before it is allocated. */
    T *data() const
    {
        return static_cast<T *>(address_);
    }

  private:
    nd_buffer *block_ = nullptr;
    void *address_ = nullptr;
};
} // namespace gpu
