/* The ops of this folder, as jobs. */
#include "core/ops/device.h"

#include "base/util.h"
#include "core/array/layout.h"
#include "core/device/state.h"
#include "core/ops/index.h"
#include "core/ops/move.h"

/* A copy of all the bytes between the host and the device needs no kernel. In lanes it would split them. */
static bool is_transfer(const nd_array *x, const nd_array *out, const nd_stream *stream)
{
    return nd_is_on_device(x->data) != nd_is_on_device(out->data) && x->dtype == out->dtype &&
           stream->open_lanes == 0 && nd_count(x) > 1 && nd_shape_equal(&x->shape, &out->shape) &&
           nd_is_dense(x, ND_C) && nd_is_dense(out, ND_C);
}

static bd_status transfer(const nd_array *x, const nd_array *out, nd_context *ctx)
{
    if (nd_is_on_device(out->data))
        return nd_upload(out->data, x->data, nd_array_bytes(x), ctx);
    BD_TRY(nd_download(out->data, x->data, nd_array_bytes(x), ctx));
    return nd_stream_sync(ctx->stream, ctx->err);
}

bd_status nd_device_map(const nd_function *function, const nd_array *const *operands, int count,
                        nd_context *ctx)
{
    if (operands[count - 1]->dtype == ND_STRING)
        return bd_fail(ctx->err, BD_UNSUPPORTED, "a GPU holds no strings");
    if (function->kind == ND_JOB_CAST && is_transfer(operands[1], operands[0], ctx->stream))
        return nd_stream_check(ctx->stream, transfer(operands[1], operands[0], ctx), ctx->err);
    nd_job job = {function->kind, function->op, function->alpha, function->beta};
    for (int i = 0; i < count; i++)
        job.operands[i] = nd_spread(operands[i], &operands[0]->shape);
    return nd_submit(&job, ctx);
}

void nd_device_move(const nd_array *x, const nd_array *out, nd_stream *stream)
{
    bd_error err;
    nd_context ctx = {&err, stream};
    nd_stream_check(stream, nd_device_map(&(nd_function){ND_JOB_CAST}, (const nd_array *[]){out, x}, 2, &ctx),
                    &err);
}

/* `out` with x's rank. */
static nd_array keeping_axes(const nd_array *x, nd_axes axes, const nd_array *out)
{
    if (out->shape.rank == x->shape.rank)
        return *out;
    nd_array kept = {.data = out->data, .dtype = out->dtype, .shape.rank = x->shape.rank};
    for (int axis = 0, own = 0; axis < x->shape.rank; axis++) {
        kept.shape.dims[axis] = axes & ND_AXIS(axis) ? 1 : x->shape.dims[axis];
        kept.strides[axis] = axes & ND_AXIS(axis) ? 0 : out->strides[own++];
    }
    return kept;
}

bd_status nd_device_reduce(nd_job_kind kind, int op, const nd_array *x, const nd_array *y, nd_axes axes,
                           const nd_array *out, nd_context *ctx)
{
    BD_TRY(nd_axes_resolve(&axes, x->shape.rank, ctx->err));
    nd_array result = keeping_axes(x, axes, out);
    nd_job job = {kind, op, .axes = axes, .operands = {result, *x, y ? *y : (nd_array){0}}};
    if (!nd_may_overlap(out, x) && !(y && nd_may_overlap(out, y)))
        return nd_submit(&job, ctx);
    ND_AUTO apart = {0};
    BD_TRY(nd_empty(out->dtype, &result.shape, ND_C, &apart, ctx));
    job.operands[0] = apart;
    BD_TRY(nd_submit(&job, ctx));
    nd_move(&apart, &result, ctx->stream);
    return BD_OK;
}

bd_status nd_device_take(nd_job_kind kind, const nd_array *x, int axis, const nd_array *indices,
                         const nd_array *out, nd_context *ctx)
{
    const nd_stream *stream = ctx->stream;
    nd_job job = {kind, .index = {axis, stream->site, nd_raw_address(stream->fault)},
                  .operands = {*out, *x, *indices}};
    if (stream->fault)
        return nd_submit(&job, ctx);

    nd_fault fault;
    ND_AUTO flag = {0};
    BD_TRY(nd_zeros(ND_U8, ND_SHAPE(sizeof fault), ND_C, &flag, ctx));
    job.index.site = 1;
    job.index.fault = nd_raw_address(flag.data);
    BD_TRY(nd_submit(&job, ctx));
    nd_array on_host = nd_borrow(&fault, ND_U8, &flag.shape);
    BD_TRY(nd_stream_check(ctx->stream, transfer(&flag, &on_host, ctx), ctx->err));
    return fault.site ? nd_fault_describe(&fault, ctx->err) : BD_OK;
}
