#include "core/nn/weights/device.h"

#include "core/device/state.h"
#include "core/ops/move.h"

static bd_status dense_on_host(const nd_array *weights, nd_array *out, bd_error *err)
{
    if (nd_is_on_device(weights->data))
        return bd_fail(err, BD_INVALID, "weights are packed from the host");
    return nd_as_dense(weights, ND_F32, out, ND_HOST(err));
}

/* Both wait, so that a model's weights are never all in pinned memory at once. */

bd_status nd_device_pack_matrix(const nd_array *weights, nd_device_weights *out, nd_context *ctx)
{
    ND_AUTO dense = {0};
    nd_buffer *buffer;
    BD_TRY(dense_on_host(weights, &dense, ctx->err));
    BD_TRY(nd_buffer_place(nd_array_bytes(&dense), &buffer, ctx));
    *out = (nd_device_weights){ctx->stream->device, nd_borrow(buffer->data, ND_F32, &dense.shape)};
    out->matrix.buffer = buffer;
    BD_TRY(nd_upload(buffer->data, dense.data, buffer->bytes, ctx));
    return nd_stream_sync(ctx->stream, ctx->err);
}

bd_status nd_device_pack_conv(const nd_array *weights, const nd_window *window, int64_t groups,
                              nd_device_weights *out, nd_context *ctx)
{
    nd_stream *stream = ctx->stream;
    ND_AUTO dense = {0};
    void *conv;
    BD_TRY(dense_on_host(weights, &dense, ctx->err));
    BD_TRY(nd_stream_check(
        stream, stream->device->backend->conv_new(stream->handle, &dense, window, groups, &conv, ctx->err),
        ctx->err));
    *out = (nd_device_weights){stream->device, .conv = conv};
    return nd_stream_sync(stream, ctx->err);
}

void nd_device_weights_release(nd_device_weights *weights)
{
    if (weights->conv)
        weights->device->backend->conv_free(weights->conv);
    nd_release(&weights->matrix);
}

static bd_status submit_layer(nd_job *job, const nd_device_weights *weights, const nd_epilogue *epilogue,
                              nd_context *ctx)
{
    if (!ctx->stream || ctx->stream->device != weights->device)
        return bd_fail(ctx->err, BD_UNSUPPORTED, "the weights are on %s, where this step does not run",
                       weights->device ? weights->device->name : "the CPU");
    const nd_shape *shape = &job->operands[0].shape;
    job->operands[3] = nd_operand(epilogue->bias, ND_SHAPE(shape->dims[shape->rank - 1]));
    job->operands[4] = nd_operand(epilogue->residual, shape);
    job->activation = epilogue->activation;
    return nd_submit(job, ctx);
}

bd_status nd_device_product(const nd_device_weights *weights, const nd_array *x, int64_t rows,
                            const nd_epilogue *epilogue, const nd_array *out, nd_context *ctx)
{
    const int64_t *dims = weights->matrix.shape.dims;
    nd_job job = {ND_JOB_PRODUCT, .operands = {nd_operand(out, ND_SHAPE(rows, dims[1])),
                                               nd_operand(x, ND_SHAPE(rows, dims[0])), weights->matrix}};
    return submit_layer(&job, weights, epilogue, ctx);
}

bd_status nd_device_conv(const nd_device_weights *weights, const nd_array *x, const nd_window *window,
                         const nd_pads *pads, const nd_epilogue *epilogue, const nd_array *out,
                         nd_context *ctx)
{
    nd_job job = {ND_JOB_CONV, .image = {*window, *pads, weights->conv}, .operands = {*out, *x}};
    return submit_layer(&job, weights, epilogue, ctx);
}
