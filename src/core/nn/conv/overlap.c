/* The second half of a transposed convolution: each position's patch is added where it lies in the image. */
#include <string.h>

#include "base/util.h"
#include "core/nn/conv/overlap.h"
#include "core/profiler/record.h"
#include "core/threads/workers.h"

enum {
    SPAN_FLOATS = 4096, /* of a line at a time, which stay in the first-level cache */
};

typedef float quad __attribute__((vector_size(16), aligned(4), may_alias));

typedef struct overlap_job {
    const nd_array *patches, *out;
    const nd_window *window;
    const nd_pads *pads;
    const float *bias;
    int64_t span, spans; /* pixels in one, and how many make a line */
} overlap_job;

static inline void add_run(float *to, const float *from, int64_t count)
{
    int64_t i = 0;
    for (; i + 4 <= count; i += 4)
        *(quad *)(to + i) += *(const quad *)(from + i);
    for (; i < count; i++)
        to[i] += from[i];
}

/* Adds to the pixels [first, end) of a line. `taps` is a line of the first patch in a line of positions. */
static void add_patches(const overlap_job *job, const float *taps, float *line, int64_t first, int64_t end)
{
    int64_t channels = job->out->shape.dims[3], positions = job->patches->shape.dims[2];
    int64_t size = job->window->size[1], stride = job->window->stride[1], gap = job->window->dilation[1];
    int64_t before = job->pads->before[1];
    for (int64_t x = BD_MAX(first + before - (size - 1) * gap, 0) / stride;
         x < positions && x * stride - before < end; x++) {
        const float *from = taps + x * job->patches->strides[2];
        int64_t left = x * stride - before;
        int64_t low = BD_MAX(left, first), high = BD_MIN(left + size, end);
        if (gap == 1 && low < high)
            add_run(line + low * channels, from + (low - left) * channels, (high - low) * channels);
        for (int64_t tap = 0; gap > 1 && tap < size; tap++)
            if (left + tap * gap >= first && left + tap * gap < end)
                add_run(line + (left + tap * gap) * channels, from + tap * channels, channels);
    }
}

static void fill_spans(void *context, int64_t begin, int64_t end)
{
    const overlap_job *job = context;
    const nd_window *window = job->window;
    const int64_t *dims = job->out->shape.dims, *steps = job->patches->strides;
    size_t pixel_bytes = (size_t)dims[3] * sizeof(float);
    for (int64_t index = begin; index < end; index++) {
        int64_t row = index / job->spans, first = index % job->spans * job->span;
        int64_t last = BD_MIN(first + job->span, dims[2]);
        float *line = (float *)job->out->data + row * dims[2] * dims[3];
        if (!job->bias)
            memset(line + first * dims[3], 0, (size_t)(last - first) * pixel_bytes);
        for (int64_t x = first; job->bias && x < last; x++)
            memcpy(line + x * dims[3], job->bias, pixel_bytes);
        const float *image = (const float *)job->patches->data + row / dims[1] * steps[0];
        for (int64_t tap = 0; tap < window->size[0]; tap++) {
            int64_t top = row % dims[1] + job->pads->before[0] - tap * window->dilation[0];
            int64_t y = top / window->stride[0];
            if (top >= 0 && top % window->stride[0] == 0 && y < job->patches->shape.dims[1])
                add_patches(job, image + y * steps[1] + tap * window->size[1] * dims[3], line, first, last);
        }
    }
}

static bd_status overlap(const nd_array *patches, const nd_window *window, const nd_pads *pads,
                         const nd_array *bias, const nd_array *out)
{
    const int64_t *dims = out->shape.dims;
    int64_t span = bd_ceil_div(SPAN_FLOATS, dims[3]);
    overlap_job job = {
        patches, out, window, pads, bias ? bias->data : NULL, span, bd_ceil_div(dims[2], span)};
    int64_t count = dims[0] * dims[1] * job.spans;
    nd_parallel_for(count, (nd_count(patches) + nd_count(out)) / count, fill_spans, &job);
    return BD_OK;
}

bd_status nd_overlap_add(const nd_array *patches, const nd_window *window, const nd_pads *pads,
                         const nd_array *bias, const nd_array *out, nd_context *ctx)
{
    return ND_PROFILED(overlap(patches, window, pads, bias, out), ctx, "nn", "overlap_add", .in = {patches},
                       .out = out);
}
