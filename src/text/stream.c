#include "text/stream.h"

#include <assert.h>

#include "text/pattern.h"

enum {
    CHUNK = 256,
    CONTEXT = 4 * BD_LOOKBEHIND,
    UNCOUNTED_MEMORY = 64 << 10,
};

bool bd_count_memory(bd_token_encoder *encoder, size_t more)
{
    bd_tokens *out = encoder->out;
    size_t total = encoder->memory + more, granted = UNCOUNTED_MEMORY + out->reserved;
    if (encoder->has_stopped)
        return false;
    if (out->reserve && total > granted) {
        bd_status status = out->reserve(out->owner, total - granted, encoder->err);
        if (status != BD_OK) {
            bd_stop(encoder, status);
            return false;
        }
        out->reserved += total - granted;
    }
    encoder->memory = total;
    return true;
}

static void *grow(bd_token_encoder *encoder, void *block, size_t old_size, size_t size)
{
    if (!bd_count_memory(encoder, size - old_size))
        return NULL;
    void *grown = realloc(block, size);
    if (!grown)
        bd_stop(encoder, bd_no_memory(encoder->err));
    return grown;
}

void *bd_scratch(bd_stream *in, size_t size)
{
    if (size <= in->scratch_size)
        return in->scratch;
    size = BD_MAX(size, in->scratch_size + in->scratch_size / 2);
    void *grown = grow(in->encoder, in->scratch, in->scratch_size, size);
    if (grown) {
        in->scratch = grown;
        in->scratch_size = size;
    }
    return grown;
}

static bool grow_stream(bd_stream *stream, size_t capacity)
{
    bd_token_encoder *encoder = stream->encoder;
    if (capacity > INT32_MAX) {
        bd_stop(encoder, bd_fail(encoder->err, BD_TOO_LARGE, "it has a word that is too long to tokenize"));
        return false;
    }
    char *bytes = grow(encoder, stream->bytes, stream->capacity, capacity);
    if (!bytes)
        return false;
    stream->bytes = bytes;
    if (encoder->has_spans) {
        bd_span *spans =
            grow(encoder, stream->spans, stream->capacity * sizeof *spans, capacity * sizeof *spans);
        if (!spans)
            return false;
        stream->spans = spans;
    }
    stream->capacity = capacity;
    return true;
}

static void drain(bd_stream *stream)
{
    stream->type->run(stream, false);
    size_t done = stream->at > CONTEXT ? bd_character_start(stream->bytes, stream->at - CONTEXT) : 0;
    stream->at -= done;
    stream->size -= done;
    memmove(stream->bytes, stream->bytes + done, stream->size);
    if (stream->spans)
        memmove(stream->spans, stream->spans + done, stream->size * sizeof *stream->spans);
    stream->due = BD_MAX(CHUNK, 2 * (stream->size - stream->at));
}

/* Appends the bytes, and returns where their spans go, or NULL if they have none. */
static bd_span *append(bd_stream *stream, nd_string text)
{
    if (stream->size - stream->at >= stream->due && !stream->encoder->has_stopped)
        drain(stream);
    size_t start = stream->size, end = start + text.size;
    if (stream->encoder->has_stopped || !text.size ||
        (end > stream->capacity && !grow_stream(stream, BD_MAX(end, stream->due) + CONTEXT + CHUNK / 2)))
        return NULL;
    memcpy(stream->bytes + start, text.bytes, text.size);
    stream->size = end;
    return stream->spans ? stream->spans + start : NULL;
}

static void append_at(bd_stream *stream, nd_string text, bd_span span)
{
    bd_span *spans = append(stream, text);
    for (size_t i = 0; spans && i < text.size; i++)
        spans[i] = span;
}

/* Ends the piece in it and in all that follow. */
static void finish(bd_stream *stream)
{
    for (; stream->type && stream->size && !stream->encoder->has_stopped; stream++) {
        stream->type->run(stream, true);
        stream->at = stream->size = 0;
        stream->due = CHUNK;
        memset(stream->state, 0, stream->type->state_size);
        stream->encoder->word += !stream[1].type;
    }
}

void bd_write(bd_stream *in, nd_string text, bd_span span)
{
    append_at(in + 1, text, span);
}

void bd_write_character(bd_stream *in, int32_t code, bd_span span)
{
    char bytes[4];
    append_at(in + 1, (nd_string){bytes, (size_t)utf8proc_encode_char(code, (uint8_t *)bytes)}, span);
}

void bd_pass(bd_stream *in, size_t end)
{
    for (size_t stop; in->at < end; in->at = stop) {
        stop = end - in->at > CHUNK / 2 ? bd_character_start(in->bytes, in->at + CHUNK / 2) : end;
        bd_span *spans = append(in + 1, bd_stream_part(in, in->at, stop));
        if (spans)
            memcpy(spans, in->spans + in->at, (stop - in->at) * sizeof *spans);
    }
}

void bd_end_piece(bd_stream *in)
{
    finish(in + 1);
}

static void feed(const bd_token_encoder *encoder, bd_stream *first)
{
    nd_string text = encoder->text;
    for (uint32_t at = 0; at < text.size && !encoder->has_stopped;) {
        bd_character next = bd_first_character(bd_text_after(text, at));
        nd_string bytes = {text.bytes + at, next.size};
        bd_span span = {at, at + (uint32_t)next.size};
        append_at(first, next.code == BD_REPLACEMENT_CHARACTER ? bd_string("\uFFFD") : bytes, span);
        at = span.end;
    }
    finish(first);
}

bd_status bd_run_filters(bd_token_encoder *encoder, const bd_filter *filters, size_t count)
{
    assert(count > 0);
    if (encoder->text.size > INT32_MAX)
        return bd_fail(encoder->err, BD_TOO_LARGE, "a text may have up to %d bytes", INT32_MAX);
    size_t state_size = sizeof(max_align_t);
    for (size_t i = 0; i < count; i++)
        while (state_size < filters[i].type->state_size)
            state_size *= 2;
    BD_AUTO_FREE bd_stream *streams = calloc(count + 1, sizeof *streams);
    BD_AUTO_FREE char *states = calloc(count + 1, state_size);
    if (!streams || !states)
        return bd_no_memory(encoder->err);
    for (size_t i = 0; i < count; i++)
        streams[i] =
            (bd_stream){encoder, filters[i].type, filters[i].settings, states + i * state_size, .due = CHUNK};
    feed(encoder, streams);
    for (size_t i = 0; i < count; i++) {
        bd_matcher_free(streams[i].matcher);
        free(streams[i].bytes);
        free(streams[i].spans);
        free(streams[i].scratch);
    }
    return encoder->status;
}
