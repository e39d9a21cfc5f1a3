/* src/gpu/jobs.h: who runs each kind of job in backend.h. The stream's device is the current one. */
#pragma once

#include "gpu/stream.h"

namespace gpu
{
struct Jobs {
    const nd_job *const *list;
    size_t count;

    const nd_job *const *begin() const
    {
        return list;
    }

    const nd_job *const *end() const
    {
        return list + count;
    }

    /* For what they all agree on. */
    const nd_job &first() const
    {
        return *list[0];
    }
};

/* These take any number of jobs in a fixed number of launches. */
BD_MUST_USE bd_status run_map(Stream &stream, Jobs jobs, bd_error *err);
BD_MUST_USE bd_status run_reduce(Stream &stream, Jobs jobs, bd_error *err);
BD_MUST_USE bd_status run_softmax(Stream &stream, Jobs jobs, bd_error *err);
BD_MUST_USE bd_status run_cumsum(Stream &stream, Jobs jobs, bd_error *err);
BD_MUST_USE bd_status run_take(Stream &stream, Jobs jobs, bd_error *err);
BD_MUST_USE bd_status run_norm(Stream &stream, Jobs jobs, bd_error *err);
BD_MUST_USE bd_status run_attention(Stream &stream, Jobs jobs, bd_error *err);

/* Likewise, but a large product has launches of its own. */
BD_MUST_USE bd_status run_gemm(Stream &stream, Jobs jobs, bd_error *err);

BD_MUST_USE bd_status run_product(Stream &stream, const nd_job &job, bd_error *err);
BD_MUST_USE bd_status run_conv(Stream &stream, const nd_job &job, bd_error *err);
BD_MUST_USE bd_status run_pool(Stream &stream, const nd_job &job, bd_error *err);

BD_MUST_USE bd_status conv_new(Stream &stream, const nd_array &weights, const nd_window &window,
                               int64_t groups, void **out, bd_error *err);
void conv_free(void *conv);
} // namespace gpu
