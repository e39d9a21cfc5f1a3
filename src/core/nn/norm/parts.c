#include "core/nn/norm/parts.h"

#include "base/util.h"
#include "core/nn/common/checks.h"
#include "core/nn/norm/kernels.h"
#include "core/profiler/record.h"
#include "core/threads/workers.h"

enum {
    BLOCK_FLOATS = 4096, /* of the output at a time, so that parts which share a cache line find it there */
    FEWEST_ROWS = 4,
};

typedef struct job {
    const nd_parts *parts;
    nd_output output;
} job;

static void join_rows(void *context, int64_t begin, int64_t end)
{
    const job *j = context;
    const nd_parts *parts = j->parts;
    const nd_norm_kernels *kernels = nd_norm_current();
    const float *scale = nd_floats_of(parts->scale);
    int64_t most = BD_MAX(BLOCK_FLOATS / j->output.stride, FEWEST_ROWS);
    for (int64_t row = begin; row < end; row += most) {
        int64_t column = 0;
        for (const nd_array *part = parts->arrays; part < parts->arrays + parts->count; part++) {
            int64_t width = part->shape.dims[part->shape.rank - 1];
            nd_output output = nd_output_at(&j->output, row, column);
            nd_scaled_rows rows = {part->data ? (const float *)part->data + row * width : output.data,
                                   BD_MIN(most, end - row), width, part->data ? width : output.stride,
                                   .scale = scale ? scale + column : NULL};
            if (part->data || scale || parts->activation.kind != ND_ACT_NONE)
                kernels->scale(&rows, &output);
            column += width;
        }
    }
}

static bd_status join_parts(const nd_parts *parts, const nd_array *out, bd_error *err)
{
    job j = {parts};
    BD_TRY(nd_output_from(out, &(nd_epilogue){parts->shift, NULL, parts->activation}, &j.output, err));
    BD_TRY(nd_check_floats("the scale", parts->scale, j.output.stride, err));
    if (nd_count(out) > 0)
        nd_parallel_for(nd_count(out) / j.output.stride, 1 + j.output.stride / 2, join_rows, &j);
    return BD_OK;
}

bd_status nd_join_parts(const nd_parts *parts, const nd_array *out, nd_context *ctx)
{
    return ND_PROFILED(join_parts(parts, out, ctx->err), ctx, "nn", "join", .out = out);
}
