/* The table of backend.h: devices, memory, streams, and the way to each job's kernels. */
#include <chrono>
#include <cstdio>
#include <memory>
#include <new>

#include "gpu/jobs.h"

namespace gpu
{
namespace
{
constexpr int LOWEST_CAPABILITY = 8;

/* Waking a thread takes tens of microseconds, which a small batch would feel. */
constexpr std::chrono::microseconds LONGEST_SPIN(200);

bd_status use(int device, bd_error *err)
{
    return check(cudaSetDevice(device), "cudaSetDevice", err);
}

/* No exception may reach C. The only one that the module can meet is that of a failed allocation. */
template <class Work> bd_status on_stream(Stream *stream, bd_error *err, Work work)
try {
    BD_TRY(use(stream->device, err));
    return work();
} catch (const std::bad_alloc &) {
    return gpu_fail(err, BD_NO_MEMORY, "out of memory");
}

bd_status count_devices(int *count, bd_error *err)
{
    cudaError_t result = cudaGetDeviceCount(count);
    if (result == cudaErrorInsufficientDriver)
        return gpu_fail(err, BD_UNSUPPORTED, "there is no NVIDIA driver, or it is too old for CUDA %d",
                        CUDART_VERSION / 1000);
    if (result != cudaSuccess)
        return gpu_fail(err, BD_UNSUPPORTED, "CUDA cannot start: %s", cudaGetErrorString(result));
    return BD_OK;
}

bd_status open_device(int device, char name[ND_DEVICE_NAME_SIZE], bd_error *err)
{
    cudaDeviceProp properties;
    cudaError_t result = cudaGetDeviceProperties(&properties, device);
    if (result == cudaSuccess && properties.major < LOWEST_CAPABILITY)
        return gpu_fail(err, BD_UNSUPPORTED,
                        "%s has compute capability %d.%d, and batchd needs %d.0 or later", properties.name,
                        properties.major, properties.minor, LOWEST_CAPABILITY);
    if (result == cudaSuccess)
        result = cudaSetDevice(device); /* which makes its context */
    if (result != cudaSuccess)
        return gpu_fail(err, BD_UNSUPPORTED, "CUDA cannot open GPU %d: %s", device,
                        cudaGetErrorString(result));
    snprintf(name, ND_DEVICE_NAME_SIZE, "%.200s, %.0f GiB", properties.name,
             (double)properties.totalGlobalMem / (1 << 30));
    return BD_OK;
}

bd_status allocate(int device, bool is_pinned, size_t bytes, void **address, bd_error *err)
{
    BD_TRY(use(device, err));
    if (is_pinned)
        return check(cudaHostAlloc(address, bytes, cudaHostAllocPortable), "cudaHostAlloc", err);
    return check(cudaMalloc(address, bytes), "cudaMalloc", err);
}

bd_status release(int device, bool is_pinned, void *address, bd_error *err)
{
    BD_TRY(use(device, err));
    if (is_pinned)
        return check(cudaFreeHost(address), "cudaFreeHost", err);
    return check(cudaFree(address), "cudaFree", err);
}

void stream_free(Stream *stream)
{
    if (!stream)
        return;
    bd_error err = {};
    bool is_clean = use(stream->device, &err) == BD_OK;
    is_clean &= !stream->blas || check(cublasDestroy(stream->blas), "cublasDestroy", &err) == BD_OK;
    is_clean &=
        !stream->finished || check(cudaEventDestroy(stream->finished), "cudaEventDestroy", &err) == BD_OK;
    is_clean &= !stream->queue || check(cudaStreamDestroy(stream->queue), "cudaStreamDestroy", &err) == BD_OK;
    if (!is_clean)
        core->log("%s", err.message);
    delete stream;
}

bd_status stream_new(int device, const nd_device_options *options, nd_stream *owner, Stream **out,
                     bd_error *err)
{
    std::unique_ptr<Stream, void (*)(Stream *)> stream(new (std::nothrow) Stream{device, 0, *options, owner},
                                                       stream_free);
    if (!stream)
        return gpu_fail(err, BD_NO_MEMORY, "out of memory");
    BD_TRY(use(device, err));
    BD_TRY(check(cudaDeviceGetAttribute(&stream->multiprocessors, cudaDevAttrMultiProcessorCount, device),
                 "cudaDeviceGetAttribute", err));
    BD_TRY(check(cudaStreamCreateWithFlags(&stream->queue, cudaStreamNonBlocking), "cudaStreamCreate", err));
    BD_TRY(check(cudaEventCreateWithFlags(&stream->finished, cudaEventBlockingSync | cudaEventDisableTiming),
                 "cudaEventCreate", err));
    BD_TRY(check(cublasCreate(&stream->blas), "cublasCreate", err));
    BD_TRY(check(cublasSetStream(stream->blas, stream->queue), "cublasSetStream", err));
    *out = stream.release();
    return BD_OK;
}

bd_status wait(Stream *stream, bd_error *err)
{
    BD_TRY(use(stream->device, err));
    BD_TRY(check(cudaEventRecord(stream->finished, stream->queue), "a wait", err));
    auto end_of_spin = std::chrono::steady_clock::now() + LONGEST_SPIN;
    cudaError_t result;
    while ((result = cudaEventQuery(stream->finished)) == cudaErrorNotReady)
        if (std::chrono::steady_clock::now() > end_of_spin)
            return check(cudaEventSynchronize(stream->finished), "a wait", err);
    return check(result, "a wait", err);
}

bd_status upload(Stream *stream, void *address, const void *pinned, size_t bytes, bd_error *err)
{
    BD_TRY(use(stream->device, err));
    return check(cudaMemcpyAsync(address, pinned, bytes, cudaMemcpyHostToDevice, stream->queue), "an upload",
                 err);
}

bd_status download(Stream *stream, void *pinned, const void *address, size_t bytes, bd_error *err)
{
    BD_TRY(use(stream->device, err));
    return check(cudaMemcpyAsync(pinned, address, bytes, cudaMemcpyDeviceToHost, stream->queue), "a download",
                 err);
}

template <auto run_one> bd_status run_each(Stream &stream, Jobs jobs, bd_error *err)
{
    for (const nd_job *job : jobs)
        BD_TRY(run_one(stream, *job, err));
    return BD_OK;
}

using Runner = bd_status(Stream &stream, Jobs jobs, bd_error *err);

Runner *runner_of(nd_job_kind kind)
{
    switch (kind) {
    case ND_JOB_CAST:
    case ND_JOB_UNARY:
    case ND_JOB_BINARY:
    case ND_JOB_CLIP:
    case ND_JOB_WHERE:
        return run_map;
    case ND_JOB_REDUCE:
    case ND_JOB_ARG_REDUCE:
    case ND_JOB_PAIR:
        return run_reduce;
    case ND_JOB_SOFTMAX:
        return run_softmax;
    case ND_JOB_CUMSUM:
        return run_cumsum;
    case ND_JOB_TAKE:
    case ND_JOB_TAKE_ALONG:
    case ND_JOB_TAKE_AT:
        return run_take;
    case ND_JOB_GEMM:
        return run_gemm;
    case ND_JOB_PRODUCT:
        return run_each<run_product>;
    case ND_JOB_CONV:
        return run_each<run_conv>;
    case ND_JOB_POOL:
        return run_each<run_pool>;
    case ND_JOB_NORM:
        return run_norm;
    case ND_JOB_ATTENTION:
        return run_attention;
    case ND_JOB_KIND_COUNT:
        break;
    }
    return nullptr;
}

bd_status run(Stream *stream, const nd_job *const *jobs, size_t count, bd_error *err)
{
    return on_stream(stream, err, [&] { return runner_of(jobs[0]->kind)(*stream, {jobs, count}, err); });
}

bd_status prepare_conv(Stream *stream, const nd_array *weights, const nd_window *window, int64_t groups,
                       void **conv, bd_error *err)
{
    return on_stream(stream, err, [&] { return conv_new(*stream, *weights, *window, groups, conv, err); });
}

const nd_backend backend = {
    .count_devices = count_devices,
    .open_device = open_device,
    .allocate = allocate,
    .free = release,
    .stream_new = stream_new,
    .stream_free = stream_free,
    .wait = wait,
    .upload = upload,
    .download = download,
    .run = run,
    .conv_new = prepare_conv,
    .conv_free = conv_free,
};
} // namespace
} // namespace gpu

extern "C" __attribute__((visibility("default"))) const nd_backend *nd_backend_open(int version,
                                                                                    const nd_core *core)
{
    if (version != ND_BACKEND_VERSION)
        return nullptr;
    gpu::core = core;
    return &gpu::backend;
}
