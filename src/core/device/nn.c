/* src/core/device/nn.c: the ops of core/nn as jobs, and their weights. */
#include "base/util.h"
#include "core/array/layout.h"
#include "core/device/ops.h"
#include "core/device/state.h"
#include "core/ops/move.h"

bool nd_device_packs(void)
{
    return nd_entered_stream;
}

static bd_status dense_on_host(const nd_array *weights, nd_array *out, bd_error *err)
{
    if (nd_is_on_device(weights->data))
        return bd_fail(err, BD_INVALID, "weights are packed from the host");
    ND_ON_HOST;
    return nd_as_dense(weights, ND_F32, out, err);
}

/* Both wait, so that a model's weights are never all in pinned memory at once. */

bd_status nd_device_pack_matrix(const nd_array *weights, nd_device_weights *out, bd_error *err)
{
    ND_AUTO dense = {0};
    nd_buffer *buffer;
    BD_TRY(dense_on_host(weights, &dense, err));
    BD_TRY(nd_device_buffer_new(nd_array_bytes(&dense), &buffer, err));
    *out = (nd_device_weights){nd_entered_stream->device, nd_borrow(buffer->data, ND_F32, &dense.shape)};
    out->matrix.buffer = buffer;
    BD_TRY(nd_upload(buffer->data, dense.data, buffer->bytes, err));
    return nd_stream_settle(nd_entered_stream, err);
}

bd_status nd_device_pack_conv(const nd_array *weights, const nd_window *window, int64_t groups,
                              nd_device_weights *out, bd_error *err)
{
    nd_stream *stream = nd_entered_stream;
    ND_AUTO dense = {0};
    void *conv;
    BD_TRY(dense_on_host(weights, &dense, err));
    BD_TRY(nd_stream_check(
        stream, stream->device->backend->conv_new(stream->handle, &dense, window, groups, &conv, err), err));
    *out = (nd_device_weights){stream->device, .conv = conv};
    return nd_stream_settle(stream, err);
}

void nd_device_weights_release(nd_device_weights *weights)
{
    if (weights->conv)
        weights->device->backend->conv_free(weights->conv);
    nd_release(&weights->matrix);
}

/* A dense array, or none, under another shape. */
static nd_array optional(const nd_array *a, const nd_shape *shape)
{
    return a ? nd_borrow(a->data, a->dtype, shape) : (nd_array){0};
}

static bd_status submit_layer(nd_job *job, const nd_device_weights *weights, const nd_epilogue *epilogue,
                              bd_error *err)
{
    if (!nd_active_stream || nd_active_stream->device != weights->device)
        return bd_fail(err, BD_UNSUPPORTED, "the weights are on %s, where this step does not run",
                       weights->device ? weights->device->name : "the CPU");
    const nd_shape *shape = &job->operands[0].shape;
    job->operands[3] = optional(epilogue->bias, ND_SHAPE(shape->dims[shape->rank - 1]));
    job->operands[4] = optional(epilogue->residual, shape);
    job->activation = epilogue->activation;
    return nd_submit(job, err);
}

bd_status nd_device_product(const nd_device_weights *weights, const nd_array *x, int64_t rows,
                            const nd_epilogue *epilogue, const nd_array *out, bd_error *err)
{
    const int64_t *dims = weights->matrix.shape.dims;
    nd_job job = {ND_JOB_PRODUCT, .operands = {optional(out, ND_SHAPE(rows, dims[1])),
                                               optional(x, ND_SHAPE(rows, dims[0])), weights->matrix}};
    return submit_layer(&job, weights, epilogue, err);
}

bd_status nd_device_conv(const nd_device_weights *weights, const nd_array *x, const nd_window *window,
                         const nd_pads *pads, const nd_epilogue *epilogue, const nd_array *out, bd_error *err)
{
    nd_job job = {ND_JOB_CONV, .image = {*window, *pads, weights->conv}, .operands = {*out, *x}};
    return submit_layer(&job, weights, epilogue, err);
}

bd_status nd_device_pool(nd_pool_kind kind, const nd_array *x, const nd_window *window, const nd_pads *pads,
                         const nd_array *out, bd_error *err)
{
    return nd_submit(&(nd_job){ND_JOB_POOL, (int)kind, .image = {*window, *pads}, .operands = {*out, *x}},
                     err);
}

bd_status nd_device_norm(const nd_array *x, int64_t length, const nd_norm *norm, const nd_array *out,
                         bd_error *err)
{
    const nd_shape *row = ND_SHAPE(length), *rows = ND_SHAPE(length ? nd_count(x) / length : 0, length);
    nd_job job = {ND_JOB_NORM, norm->rms ? ND_NORM_RMS : 0, norm->epsilon,
                  .operands = {optional(out, rows), optional(x, rows), optional(norm->scale, row),
                               optional(norm->bias, row), optional(norm->residual, rows),
                               optional(norm->residual ? norm->sum : NULL, rows)}};
    return nd_submit(&job, err);
}

static nd_array spread_mask(const nd_array *mask, const nd_attention_member *m)
{
    nd_shape scores = m->q.shape;
    scores.dims[3] = m->k.shape.dims[2];
    return mask->data ? nd_spread(mask, &scores) : (nd_array){0};
}

static bd_status submit_attention(const nd_attention_member *m, const nd_attention_options *options,
                                  bd_error *err)
{
    nd_job job = {ND_JOB_ATTENTION,
                  (int)options->zeroed,
                  options->scale,
                  options->fill,
                  .attention = {m->window, options->softcap, options->averages_masked_rows},
                  .operands = {m->out, m->q, m->k, m->v, spread_mask(&m->masks[0], m),
                               spread_mask(&m->masks[1], m), spread_mask(&m->hidden, m), m->key_counts}};
    return nd_submit(&job, err);
}

bd_status nd_device_attention(const nd_attention_member *members, size_t count,
                              const nd_attention_options *options, bd_error *err)
{
    bd_status status = BD_OK;
    nd_lanes lanes = nd_lanes_open();
    for (size_t i = 0; i < count && status == BD_OK; i++) {
        nd_lanes_next(&lanes);
        status = submit_attention(&members[i], options, err);
    }
    nd_lanes_close(&lanes);
    return status;
}
