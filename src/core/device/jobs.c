/* Brings a job's operands to the device, and lets lanes share launches. */
#include <string.h>

#include "base/util.h"
#include "core/array/layout.h"
#include "core/device/state.h"

enum {
    MAX_BORROWED_BYTES = 256 << 20, /* before a thread that never waits is made to */
};

/* The first mirror that ends after `address`. */
static size_t find_mirror(const nd_mirrors *mirrors, uintptr_t address)
{
    size_t low = 0, high = mirrors->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (mirrors->items[middle].end > address)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

bd_status nd_mirrors_add(nd_mirrors *mirrors, const nd_array *constant, nd_context *ctx)
{
    nd_span span = nd_span_of(constant);
    size_t at = find_mirror(mirrors, span.start);
    /* Constants that overlap are one buffer under several shapes. */
    if (span.start == span.end || (at < mirrors->count && mirrors->items[at].start < span.end))
        return BD_OK;
    struct nd_mirror *items = reallocarray(mirrors->items, mirrors->count + 1, sizeof *items);
    if (!items)
        return bd_no_memory(ctx->err);
    mirrors->items = items;
    nd_buffer *copy;
    BD_TRY(nd_buffer_place(span.end - span.start, &copy, ctx));
    memmove(items + at + 1, items + at, (mirrors->count++ - at) * sizeof *items);
    items[at] = (struct nd_mirror){span.start, span.end, copy};
    return nd_upload(copy->data, constant->data, copy->bytes, ctx);
}

void nd_mirrors_release(nd_mirrors *mirrors)
{
    for (size_t i = 0; i < mirrors->count; i++)
        nd_buffer_release(mirrors->items[i].copy);
    free(mirrors->items);
    *mirrors = (nd_mirrors){0};
}

void nd_stream_use_mirrors(nd_stream *stream, const nd_mirrors *mirrors)
{
    stream->mirrors = mirrors;
}

/* NULL unless the device has a copy of the whole span. */
static char *mirrored(const nd_mirrors *mirrors, nd_span span)
{
    size_t at = mirrors ? find_mirror(mirrors, span.start) : 0;
    if (!mirrors || at == mirrors->count)
        return NULL;
    const struct nd_mirror *mirror = &mirrors->items[at];
    if (span.start < mirror->start || span.end > mirror->end)
        return NULL;
    return (char *)nd_raw_address(mirror->copy->data) + (span.start - mirror->start);
}

/* Where an operand's span begins, given where its first element is. */
static char *span_start(const nd_array *a, nd_span span, void *data)
{
    return (char *)data - (span.end > span.start ? (uintptr_t)a->data - span.start : 0);
}

/* Gives an operand an address that the module can use. One on the host keeps its strides. */
static bd_status place_operand(nd_stream *stream, nd_job *job, int index, bd_error *err)
{
    nd_array *a = &job->operands[index];
    if (!a->data || nd_is_on_device(a->data)) {
        a->data = nd_raw_address(a->data);
        return BD_OK;
    }
    nd_span span = nd_span_of(a);
    size_t bytes = span.end - span.start;
    if (index > 0 && job->kind <= ND_JOB_WHERE && bytes == nd_dtype_size(a->dtype)) {
        memcpy(&job->numbers[index], BD_TAKE(a->data), bytes);
        return BD_OK;
    }
    const char *start = span_start(a, span, a->data);
    void *copy = mirrored(stream->mirrors, span);
    if (!copy)
        BD_TRY(nd_stream_stage(stream, start, bytes, &copy, err));
    a->data = (char *)copy + ((char *)a->data - start);
    return BD_OK;
}

static bd_status make_room(nd_stream *stream, bd_error *err)
{
    if (stream->job_count < stream->job_capacity)
        return BD_OK;
    size_t capacity = BD_MAX(2 * stream->job_capacity, 16);
    nd_pending_job *jobs = reallocarray(stream->jobs, capacity, sizeof *jobs);
    stream->jobs = jobs ? jobs : stream->jobs;
    const nd_job **order = reallocarray(stream->order, capacity, sizeof(nd_job *));
    stream->order = order ? order : stream->order;
    if (!jobs || !order)
        return bd_no_memory(err);
    stream->job_capacity = capacity;
    return BD_OK;
}

static bd_status submit(const nd_job *job, nd_context *ctx)
{
    nd_stream *stream = ctx->stream;
    if (stream->failure.status != BD_OK || stream->borrowed_bytes > MAX_BORROWED_BYTES)
        BD_TRY(nd_stream_sync(stream, ctx->err));
    BD_TRY(make_room(stream, ctx->err));
    nd_pending_job *pending = &stream->jobs[stream->job_count];
    *pending = (nd_pending_job){*job, stream->depth++};
    for (int i = 0; i < ND_JOB_OPERANDS; i++)
        BD_TRY(place_operand(stream, &pending->job, i, ctx->err));
    stream->job_count++;

    const nd_array *out = &job->operands[0];
    bool must_wait = out->data && !nd_is_on_device(out->data);
    if (must_wait) {
        nd_span span = nd_span_of(out);
        BD_TRY(nd_download(span_start(out, span, out->data),
                           span_start(out, span, pending->job.operands[0].data), span.end - span.start, ctx));
    }
    if (stream->open_lanes == 0)
        nd_stream_flush(stream);
    return must_wait || stream->failure.status != BD_OK ? nd_stream_sync(stream, ctx->err) : BD_OK;
}

bd_status nd_submit(const nd_job *job, nd_context *ctx)
{
    if (nd_count(&job->operands[0]) == 0)
        return BD_OK;
    return nd_stream_check(ctx->stream, submit(job, ctx), ctx->err);
}

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

/* 0 for jobs that may share a launch. */
static int compare_launches(const nd_job *a, const nd_job *b)
{
    int order = COMPARE(((const nd_pending_job *)a)->depth, ((const nd_pending_job *)b)->depth);
    order = order ? order : COMPARE(a->kind, b->kind);
    order = order ? order : COMPARE(a->op, b->op);
    for (int i = 0; i < ND_JOB_OPERANDS; i++)
        order = order ? order : COMPARE(a->operands[i].dtype, b->operands[i].dtype);
    /* By their bits, which order NaN too. NOLINTBEGIN(bugprone-suspicious-memory-comparison,cert-*) */
    order = order ? order : memcmp(&a->alpha, &b->alpha, sizeof a->alpha);
    return order ? order : memcmp(&a->beta, &b->beta, sizeof a->beta);
    /* NOLINTEND(bugprone-suspicious-memory-comparison,cert-*) */
}

static int compare_jobs(const void *left, const void *right)
{
    const nd_job *a = *(const nd_job *const *)left, *b = *(const nd_job *const *)right;
    int order = compare_launches(a, b);
    return order ? order : COMPARE(a, b);
}

static bd_status launch_jobs(nd_stream *stream, bd_error *err)
{
    const nd_job **order = stream->order;
    size_t count = stream->job_count;
    for (size_t i = 0; i < count; i++)
        order[i] = &stream->jobs[i].job;
    qsort(order, count, sizeof(nd_job *), compare_jobs);
    BD_TRY(nd_stream_send_staged(stream, err));
    for (size_t first = 0, end = 1; first < count; first = end++) {
        while (end < count && compare_launches(order[first], order[end]) == 0)
            end++;
        BD_TRY(stream->device->backend->run(stream->handle, order + first, end - first, err));
    }
    return BD_OK;
}

void nd_stream_flush(nd_stream *stream)
{
    if (stream->job_count == 0)
        return;
    bd_error err;
    if (stream->failure.status == BD_OK)
        nd_stream_check(stream, launch_jobs(stream, &err), &err);
    stream->job_count = 0;
    nd_heap_retire_held(stream);
}

nd_lanes nd_lanes_open(nd_stream *stream)
{
    stream->open_lanes++;
    return (nd_lanes){stream, stream->depth, stream->depth};
}

void nd_lanes_next(nd_lanes *lanes)
{
    lanes->deepest = BD_MAX(lanes->deepest, lanes->stream->depth);
    lanes->stream->depth = lanes->start;
}

void nd_lanes_close(nd_lanes *lanes)
{
    nd_lanes_next(lanes);
    lanes->stream->depth = lanes->deepest;
    if (--lanes->stream->open_lanes == 0)
        nd_stream_flush(lanes->stream);
}
