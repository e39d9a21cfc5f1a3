/* Opening and closing streams, copies to and from a device, and waiting. */
#include <string.h>

#include "base/util.h"
#include "core/array/layout.h"
#include "core/device/state.h"

enum {
    STAGING_BYTES = 256 << 10,
    MAX_STAGING_BYTES = 16 << 20, /* up to which each further block is twice the last */
    STAGING_ALIGNMENT = 256,
};

/* Streams are kept, so there are as many as threads were ever on the device at once. */
bd_status nd_stream_open(nd_device *device, nd_stream **out, bd_error *err)
{
    if (device->is_lost)
        return bd_fail(err, BD_UNAVAILABLE, "%s is lost", device->name);
    pthread_mutex_lock(&device->lock);
    *out = device->idle_streams;
    if (*out)
        device->idle_streams = (*out)->next;
    pthread_mutex_unlock(&device->lock);
    if (*out)
        return BD_OK;

    BD_AUTO_FREE nd_stream *stream = calloc(1, sizeof *stream);
    if (!stream)
        return bd_no_memory(err);
    stream->device = device;
    bd_status status =
        device->backend->stream_new(device->index, &nd_device_settings, stream, &stream->handle, err);
    BD_TRY(nd_device_check(device, status, err));
    *out = BD_TAKE(stream);
    return BD_OK;
}

nd_device *nd_stream_device(const nd_stream *stream)
{
    return stream->device;
}

void nd_stream_report_faults(nd_stream *stream, nd_fault *fault, int32_t site)
{
    stream->fault = fault;
    stream->site = site;
}

bd_status nd_stream_close(nd_stream *stream, bd_error *err)
{
    bd_status status = nd_stream_wait(stream, err);
    stream->closings++;
    stream->mirrors = NULL;
    stream->fault = NULL;
    pthread_mutex_lock(&stream->device->lock);
    stream->next = stream->device->idle_streams;
    stream->device->idle_streams = stream;
    pthread_mutex_unlock(&stream->device->lock);
    return status;
}

bd_status nd_stream_check(nd_stream *stream, bd_status status, bd_error *err)
{
    /* A loss is the better explanation of whatever came before it. */
    if (nd_device_check(stream->device, status, err) != BD_OK &&
        (stream->failure.status == BD_OK ||
         (status == BD_UNAVAILABLE && stream->failure.status != BD_UNAVAILABLE)))
        stream->failure = *err;
    return status;
}

bd_status nd_stream_sync(nd_stream *stream, bd_error *err)
{
    nd_stream_flush(stream);
    nd_heap_drain(stream);

    for (nd_buffer *block = BD_TAKE(stream->borrowed), *next; block; block = next) {
        void *destination = BD_TAKE(nd_heap_block_of(block)->destination);
        if (destination && stream->failure.status == BD_OK)
            memcpy(destination, block->data, block->bytes);
        next = block->next;
        nd_buffer_release(block);
    }
    stream->borrowed_bytes = 0;
    memset(&stream->staging, 0, sizeof stream->staging);

    if (stream->failure.status != BD_OK)
        *err = stream->failure;
    return stream->failure.status;
}

bd_status nd_stream_wait(nd_stream *stream, bd_error *err)
{
    bd_status status = nd_stream_sync(stream, err);
    stream->failure.status = BD_OK;
    return status;
}

/* A block that the stream keeps until it has waited. */
static bd_status borrow(nd_stream *stream, bool is_pinned, size_t bytes, char **data, bd_error *err)
{
    nd_buffer *block;
    BD_TRY(nd_heap_allocate(stream, is_pinned, bytes, &block, err));
    nd_heap_block_of(block)->stream = NULL;
    block->next = stream->borrowed;
    stream->borrowed = block;
    stream->borrowed_bytes += nd_class_bytes(block->size_class);
    *data = block->data;
    return BD_OK;
}

static bd_status send(nd_stream *stream, void *data, const void *pinned, size_t bytes, bd_error *err)
{
    if (bytes == 0)
        return BD_OK;
    const nd_backend *backend = stream->device->backend;
    return nd_stream_check(stream, backend->upload(stream->handle, nd_raw_address(data), pinned, bytes, err),
                           err);
}

bd_status nd_stream_send_staged(nd_stream *stream, bd_error *err)
{
    size_t first = stream->staging.sent, bytes = stream->staging.used - first;
    stream->staging.sent += bytes;
    return bytes ? send(stream, stream->staging.twin + first, stream->staging.pinned + first, bytes, err)
                 : BD_OK;
}

bd_status nd_stream_stage(nd_stream *stream, const void *host, size_t bytes, void **address, bd_error *err)
{
    size_t room = (bytes / STAGING_ALIGNMENT + 1) * STAGING_ALIGNMENT;
    if (room > stream->staging.capacity - stream->staging.used) {
        size_t capacity =
            BD_MAX(BD_MAX(room, STAGING_BYTES), BD_MIN(2 * stream->staging.capacity, MAX_STAGING_BYTES));
        char *pinned, *twin;
        BD_TRY(nd_stream_send_staged(stream, err));
        BD_TRY(borrow(stream, true, capacity, &pinned, err));
        BD_TRY(borrow(stream, false, capacity, &twin, err));
        stream->staging = (__typeof__(stream->staging)){pinned, twin, .capacity = capacity};
    }
    char *place = stream->staging.pinned + stream->staging.used;
    memset(bytes ? mempcpy(place, host, bytes) : place, 0, room - bytes);
    *address = nd_raw_address(stream->staging.twin + stream->staging.used);
    stream->staging.used += room;
    return BD_OK;
}

/* Pinned memory for a copy that must follow the pending jobs. */
static bd_status begin_copy(nd_stream *stream, size_t bytes, char **pinned, bd_error *err)
{
    nd_stream_flush(stream);
    return borrow(stream, true, bytes, pinned, err);
}

bd_status nd_upload(void *data, const void *host, size_t bytes, nd_context *ctx)
{
    nd_stream *stream = ctx->stream;
    if (bytes == 0)
        return BD_OK;
    char *pinned;
    BD_TRY(begin_copy(stream, bytes, &pinned, ctx->err));
    return send(stream, data, memcpy(pinned, host, bytes), bytes, ctx->err);
}

bd_status nd_download(void *host, const void *data, size_t bytes, nd_context *ctx)
{
    nd_stream *stream = ctx->stream;
    if (bytes == 0)
        return BD_OK;
    char *pinned;
    BD_TRY(begin_copy(stream, bytes, &pinned, ctx->err));
    nd_heap_block_of(stream->borrowed)->destination = host;
    const nd_backend *backend = stream->device->backend;
    return nd_stream_check(
        stream, backend->download(stream->handle, pinned, nd_raw_address(data), bytes, ctx->err), ctx->err);
}

bd_status nd_device_read(const nd_array *a, nd_array *out, nd_context *ctx)
{
    nd_span span = nd_span_of(a);
    size_t before = (uintptr_t)a->data - span.start, bytes = span.end - span.start;
    *out = *a;
    out->buffer = NULL;
    if (bytes == 0)
        return BD_OK;
    nd_stream *stream = ctx->stream;
    BD_TRY(nd_stream_check(stream, nd_buffer_new(bytes, &out->buffer, ctx->err), ctx->err));
    out->data = (char *)out->buffer->data + before;
    BD_TRY(nd_stream_check(stream, nd_download(out->buffer->data, (char *)a->data - before, bytes, ctx),
                           ctx->err));
    return nd_stream_sync(stream, ctx->err);
}

static size_t member_bytes(const nd_stack *stack, size_t index)
{
    return (size_t)nd_shape_count(&stack->members[index].shape) * nd_dtype_size(stack->dtype);
}

static bd_status upload_members(const nd_stack *stack, nd_stack *out, nd_context *ctx)
{
    size_t total = 0;
    for (size_t i = 0; i < stack->count; i++)
        total += member_bytes(stack, i);
    char *pinned;
    BD_TRY(nd_buffer_place(total, &out->buffer, ctx));
    BD_TRY(borrow(ctx->stream, true, total, &pinned, ctx->err));
    for (size_t i = 0, at = 0; i < stack->count; at += member_bytes(stack, i++)) {
        out->members[i] = (nd_member){(char *)out->buffer->data + at, stack->members[i].shape};
        if (member_bytes(stack, i))
            memcpy(pinned + at, stack->members[i].data, member_bytes(stack, i));
    }
    return send(ctx->stream, out->buffer->data, pinned, total, ctx->err);
}

bd_status nd_stack_upload(const nd_stack *stack, nd_stack *out, nd_context *ctx)
{
    BD_TRY(nd_stack_new(stack->dtype, stack->count, out, ctx->err));
    bd_status status = upload_members(stack, out, ctx);
    if (status != BD_OK)
        nd_stack_release(out);
    return status;
}
