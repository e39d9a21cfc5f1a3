#include "core/nn/pool/pool.h"

#include <inttypes.h>

#include "core/device/device.h"
#include "core/nn/common/checks.h"
#include "core/nn/common/scratch.h"
#include "core/nn/pool/kernels.h"
#include "core/nn/weights/weights.h"
#include "core/ops/create.h"
#include "core/profiler/record.h"

typedef struct job {
    const nd_pool_kernels *kernels;
    nd_pool_kind kind;
    nd_scan scan;
} job;

static bd_status pool_lines(const void *context, int64_t begin, int64_t end, void *scratch,
                            BD_UNUSED bd_error *err)
{
    const job *j = context;
    for (int64_t line = begin; line < end; line++)
        j->kernels->pool(&j->scan, line, j->kind, scratch);
    return BD_OK;
}

bd_status nd_pool_scan(const nd_array *x, const nd_window *window, const nd_pads *pads, const nd_array *out,
                       nd_scan *scan, bd_error *err)
{
    BD_TRY(nd_scan_from(x, window, pads, &(nd_epilogue){0}, out, scan, err));
    BD_TRY(nd_check_floats("the output", out, nd_count(out), err));
    if (scan->channels != scan->out_channels)
        return bd_fail(err, BD_INVALID, "pooling cannot turn %" PRId64 " channels into %" PRId64,
                       scan->channels, scan->out_channels);
    return BD_OK;
}

bd_status nd_pool_run_scan(nd_pool_kind kind, const nd_scan *scan, bd_error *err)
{
    job j = {nd_pool_current(), kind, *scan};
    int64_t line = nd_packed_columns(scan->size[1] * scan->channels + 1);
    return nd_parallel_with_scratch(scan->images * scan->out_size[0],
                                    line * BD_MIN(scan->window.size[0], scan->size[0]) / 2,
                                    (size_t)line * sizeof(float), pool_lines, &j, err);
}

typedef struct byte_job {
    const nd_array *x, *out;
    nd_scan scan;
} byte_job;

static void pool_byte_lines(void *context, int64_t begin, int64_t end)
{
    const byte_job *j = context;
    for (int64_t line = begin; line < end; line++)
        nd_pool_current()->max_pool_bytes(&j->scan, line, j->x->data, j->out->data);
}

static bd_status pool_bytes(const nd_array *x, const nd_window *window, const nd_pads *pads,
                            const nd_array *out, bd_error *err)
{
    byte_job j = {x, out};
    nd_array shapes[] = {nd_shape_as_floats(x), nd_shape_as_floats(out)};
    BD_TRY(nd_pool_scan(&shapes[0], window, pads, &shapes[1], &j.scan, err));
    BD_TRY(nd_check_dense("the input", x, ND_TYPE(ND_U8), nd_count(x), err));
    BD_TRY(nd_check_dense("the output", out, ND_TYPE(ND_U8), nd_count(out), err));
    if (nd_count(out) > 0)
        nd_parallel_for(j.scan.images * j.scan.out_size[0], j.scan.size[1] * j.scan.channels / 4,
                        pool_byte_lines, &j);
    return BD_OK;
}

static bd_status pool(nd_pool_kind kind, const nd_array *x, const nd_window *window, const nd_pads *pads,
                      const nd_array *out, nd_context *ctx)
{
    if (x->dtype == ND_U8 && kind == ND_POOL_MAX)
        return pool_bytes(x, window, pads, out, ctx->err);
    nd_scan scan;
    BD_TRY(nd_pool_scan(x, window, pads, out, &scan, ctx->err));
    if (nd_count(out) == 0)
        return BD_OK;
    if (ctx->stream)
        return nd_submit(&(nd_job){ND_JOB_POOL, (int)kind, .image = {*window, *pads}, .operands = {*out, *x}},
                         ctx);
    return nd_pool_run_scan(kind, &scan, ctx->err);
}

bd_status nd_pool2d(nd_pool_kind kind, const nd_array *x, const nd_window *window, const nd_pads *pads,
                    const nd_array *out, nd_context *ctx)
{
    return ND_PROFILED(pool(kind, x, window, pads, out, ctx), ctx, "nn", "pool", .in = {x}, .out = out);
}

/* Pools each slice of a volume, and then along the depth, with a whole slice for a line. */
bd_status nd_pool3d(nd_pool_kind kind, const nd_array *x, const nd_sliding *sliding, const nd_array *out,
                    nd_context *ctx)
{
    BD_TRY(nd_check_volumes(x, out, ctx->err));
    const int64_t *from = x->shape.dims, *to = out->shape.dims;
    ND_AUTO slices = {0};
    BD_TRY(nd_empty(ND_F32, ND_SHAPE(from[1], to[2], to[3], to[4]), ND_C, &slices, ND_HOST(ctx->err)));
    int64_t slice = nd_shape_span(&out->shape, 2, 5);
    nd_window plane, depth = {{sliding->size[0], 1}, {sliding->stride[0], 1}, {sliding->dilation[0], 1}};
    nd_pads pads, depth_pads = {{sliding->before[0]}, {sliding->after[0]}};
    nd_sliding_part(sliding, 1, 2, &plane, &pads);
    for (int64_t i = 0; i < from[0]; i++) {
        nd_array volume = nd_borrow_range(x, 0, i, 1, 1), result = nd_borrow_range(out, 0, i, 1, 1);
        volume = nd_borrow_as(&volume, ND_SHAPE(from[1], from[2], from[3], from[4]));
        result = nd_borrow_as(&result, ND_SHAPE(1, to[1], 1, slice));
        nd_array lines = nd_borrow_as(&slices, ND_SHAPE(1, from[1], 1, slice));
        BD_TRY(nd_pool2d(kind, &volume, &plane, &pads, &slices, ctx));
        BD_TRY(nd_pool2d(kind, &lines, &depth, &depth_pads, &result, ctx));
    }
    return BD_OK;
}

bd_status nd_global_pool2d(nd_pool_kind kind, const nd_array *x, const nd_array *out, nd_context *ctx)
{
    BD_TRY(nd_check_view("the input", x, ND_TYPE(ND_F32), 4, ctx->err));
    const int64_t *dims = x->shape.dims;
    BD_TRY(nd_check_floats("the output", out, dims[0] * dims[3], ctx->err));
    nd_array pixels = nd_borrow(out->data, ND_F32, ND_SHAPE(dims[0], 1, 1, dims[3]));
    return nd_pool2d(kind, x, &(nd_window){{dims[1], dims[2]}, {1, 1}, {1, 1}}, &(nd_pads){0}, &pixels, ctx);
}
