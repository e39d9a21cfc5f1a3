#include "gpu/stream.h"

namespace gpu
{
const nd_core *core;

/* A fault that ruins the context is the answer to every later call, whichever code it first came with. Asking
 * again therefore tells a lost device from a refused call better than a list of codes could. */
static bd_status explain(bool is_out_of_memory, const char *what, const char *reason, bd_error *err)
{
    cudaError_t state = cudaDeviceSynchronize();
    (void)cudaGetLastError(); /* which would otherwise pass for the failure of something later */
    if (is_out_of_memory && state == cudaSuccess)
        return gpu_fail(err, BD_NO_MEMORY, "the GPU is out of memory in %s", what);
    if (state != cudaSuccess)
        return gpu_fail(err, BD_UNAVAILABLE, "%s failed: %s", what, cudaGetErrorString(state));
    return gpu_fail(err, BD_INTERNAL, "%s failed on the GPU: %s", what, reason);
}

bd_status check(cudaError_t result, const char *what, bd_error *err)
{
    if (result == cudaSuccess)
        return BD_OK;
    return explain(result == cudaErrorMemoryAllocation, what, cudaGetErrorString(result), err);
}

bd_status check(cublasStatus_t result, const char *what, bd_error *err)
{
    if (result == CUBLAS_STATUS_SUCCESS)
        return BD_OK;
    /* The second is how cublasCreate often says the first. */
    return explain(result == CUBLAS_STATUS_ALLOC_FAILED || result == CUBLAS_STATUS_NOT_INITIALIZED, what,
                   cublasGetStatusString(result), err);
}

bd_status after_launch(Stream &stream, const char *name, bd_error *err)
{
    if (stream.options.verbose)
        core->log("launch %s on cuda:%d", name, stream.device);
    return stream.options.debug ? check(cudaStreamSynchronize(stream.queue), name, err) : BD_OK;
}
} // namespace gpu
