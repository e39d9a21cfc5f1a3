#include "server/grpc/stream.h"

#include <arpa/inet.h>
#include <utlist.h>

#include "server/grpc/methods.h"
#include "server/trace/tracer.h"

enum {
    MOST_UNANSWERED = 1024,    /* on a connection; a stream with none may always have one */
    LEAST_PROGRESS = 64 << 10, /* of a message, either way, in each client_timeout */
};

static uint64_t now(const bd_grpc_channel *channel)
{
    return uv_now(&channel->loop->uv);
}

void bd_grpc_channel_watch(bd_grpc_channel *channel, uint64_t due)
{
    if (due >= channel->due)
        return;
    channel->due = due;
    bd_connection_wait(channel->connection, due > now(channel) ? due - now(channel) : 1);
}

uint64_t bd_grpc_channel_after(const bd_grpc_channel *channel, bd_key timeout)
{
    uint64_t milliseconds = bd_config_milliseconds(channel->loop->calls.config, timeout);
    return milliseconds ? now(channel) + milliseconds : BD_NEVER;
}

void bd_grpc_stream_wake(bd_grpc_stream *stream)
{
    if (!stream->is_awake)
        DL_APPEND2(stream->channel->awake, stream, prev_awake, next_awake);
    stream->is_awake = true;
    bd_connection_wake(stream->channel->connection);
}

static void wake_owner(void *stream)
{
    bd_grpc_stream_wake(stream);
}

static void leave_awake_list(bd_grpc_stream *stream)
{
    if (stream->is_awake)
        DL_DELETE2(stream->channel->awake, stream, prev_awake, next_awake);
    stream->is_awake = false;
}

static bool is_streamed(const bd_grpc_stream *stream)
{
    return stream->head.method && stream->head.method->is_streamed;
}

static bool has_reply(const bd_grpc_stream *stream)
{
    return stream->exchanges && stream->exchanges->stage == BD_GRPC_ANSWERED;
}

static bool waits_for_client(const bd_grpc_stream *stream)
{
    return stream->is_ended || !stream->has_headers || stream->prefix_size || has_reply(stream) ||
           (!is_streamed(stream) && !stream->is_half_closed);
}

static void restart_clock(bd_grpc_stream *stream)
{
    stream->progress = 0;
    stream->stall_deadline = bd_grpc_channel_after(stream->channel, BD_KEY_CLIENT_TIMEOUT);
    bd_grpc_channel_watch(stream->channel, stream->stall_deadline);
}

static void count_progress(bd_grpc_stream *stream, size_t size)
{
    stream->progress += size;
    if (stream->progress >= LEAST_PROGRESS)
        restart_clock(stream);
}

bd_grpc_stream *bd_grpc_stream_new(bd_grpc_channel *channel, int32_t id)
{
    nd_buffer *memory;
    bd_error err;
    if (nd_buffer_new(sizeof(bd_grpc_stream), &memory, &err) != BD_OK)
        return NULL;
    bd_grpc_stream *stream = nd_buffer_data(memory);
    *stream = (bd_grpc_stream){.channel = channel,
                               .id = id,
                               .memory = memory,
                               .backlog_memory.budget = channel->loop->calls.budget,
                               .deadline = BD_NEVER,
                               .code = bd_status_grpc(BD_CANCELLED)};
    bd_connection_begin_entry(channel->connection, &stream->entry);
    stream->entry.method = "POST";
    DL_APPEND(channel->streams, stream);
    restart_clock(stream);
    return stream;
}

static void drop_oldest(bd_grpc_stream *stream)
{
    bd_grpc_exchange *oldest = stream->exchanges;
    DL_DELETE(stream->exchanges, oldest);
    stream->channel->exchange_count--;
    stream->sent_size = 0;
    bd_grpc_exchange_abandon(oldest);
}

static void drop_backlog(bd_grpc_stream *stream)
{
    bd_reservation_release(&stream->backlog_memory);
    bd_bytes_release(&stream->backlog);
}

static void drop_work(bd_grpc_stream *stream)
{
    while (stream->exchanges)
        drop_oldest(stream);
    stream->receiving = NULL;
    stream->prefix_size = 0;
    drop_backlog(stream);
}

void bd_grpc_stream_free(bd_grpc_stream *stream)
{
    drop_work(stream);
    bd_connection_end_entry(stream->channel->connection, &stream->entry, "grpc", stream->code);
    leave_awake_list(stream);
    DL_DELETE(stream->channel->streams, stream);
    free(stream->refusal);
    nd_buffer_release(stream->memory);
}

static void end(bd_grpc_stream *stream, int code, const char *message)
{
    bd_grpc_channel *channel = stream->channel;
    channel->has_failed |= !bd_grpc_send_status(channel->http2, stream->id, &stream->head,
                                                stream->has_begun_reply, code, message);
    stream->is_ended = true;
    stream->code = code;
    stream->deadline = BD_NEVER;
    drop_work(stream);
    restart_clock(stream);
    bd_connection_wake(channel->connection);
}

static void fail(bd_grpc_stream *stream, bd_status status, const char *message)
{
    end(stream, bd_status_grpc(status), message);
}

void bd_grpc_stream_take_header(bd_grpc_stream *stream, nd_string name, nd_string value)
{
    if (stream->has_headers)
        return;
    if (bd_string_is(name, "authorization"))
        stream->credential = bd_connection_credential(stream->channel->connection, value);
    if (bd_string_is(name, ":path")) {
        const char *query = memchr(value.bytes, '?', value.size);
        stream->is_health = bd_grpc_is_health(value);
        bd_access_entry_note(&stream->entry, &stream->entry.path,
                             (nd_string){value.bytes, query ? (size_t)(query - value.bytes) : value.size});
    }
    bd_error err;
    if (bd_grpc_read_header(&stream->head, name, value, &err) == BD_OK || stream->refusal)
        return;
    stream->refusal = malloc(sizeof err);
    if (stream->refusal)
        *stream->refusal = err;
    else
        stream->channel->has_failed = true;
}

/* Ends it if its client may not come in. Each message asks again, since a stream can outlive its key. */
static bool admit(bd_grpc_stream *stream)
{
    bd_error err;
    bd_status status = bd_connection_admit(stream->channel->connection, &stream->credential, &err);
    if (stream->receiving)
        stream->receiving->is_keyless = status != BD_OK;
    if (status == BD_OK ||
        (status == BD_UNAUTHENTICATED && stream->is_health && stream->message_left <= BD_GRPC_KEYLESS_SIZE))
        return true;
    fail(stream, status, err.message);
    return false;
}

void bd_grpc_stream_end_headers(bd_grpc_stream *stream)
{
    const bd_grpc_head *head = &stream->head;
    stream->has_headers = true;
    if (bd_grpc_is_foreign(head)) {
        fail(stream, BD_UNSUPPORTED, "HTTP/2 is for gRPC only; use HTTP/1.1");
    } else if (!admit(stream)) {
        return;
    } else if (stream->refusal) {
        fail(stream, stream->refusal->status, stream->refusal->message);
    } else if (!head->method) { /* the refusal could not be kept */
        fail(stream, BD_NO_MEMORY, "out of memory");
    } else if (head->timeout_ms) {
        stream->deadline = now(stream->channel) + head->timeout_ms;
        bd_grpc_channel_watch(stream->channel, stream->deadline);
    }
}

static void refuse_message(bd_grpc_stream *stream, const bd_error *err)
{
    if (is_streamed(stream))
        bd_grpc_exchange_fail(BD_TAKE(stream->receiving), err);
    else
        fail(stream, err->status, err->message);
    bd_grpc_stream_wake(stream);
}

static bd_status read_prefix(bd_grpc_stream *stream, bd_error *err)
{
    if (stream->prefix[0] > (stream->head.encoding != BD_IDENTITY))
        return bd_fail(err, BD_INTERNAL,
                       "a message's compression flag is %d: expected 0, or 1 with a grpc-encoding",
                       stream->prefix[0]);
    stream->receiving->encoding = stream->prefix[0] ? stream->head.encoding : BD_IDENTITY;
    stream->receiving->reply_encoding =
        stream->prefix[0] ? bd_grpc_reply_encoding(&stream->head) : BD_IDENTITY;
    return bd_call_check_body(&stream->receiving->call, stream->message_left, err);
}

static void begin_message(bd_grpc_stream *stream)
{
    bd_grpc_channel *channel = stream->channel;
    if (stream->exchanges && !is_streamed(stream)) {
        fail(stream, BD_INVALID, "expected one message in this call, but got more");
        return;
    }
    if (!waits_for_client(stream))
        restart_clock(stream);
    stream->receiving =
        bd_grpc_exchange_new(channel->loop, &channel->account, stream->head.method, wake_owner, stream);
    if (!stream->receiving) {
        fail(stream, BD_NO_MEMORY, "out of memory");
        return;
    }
    stream->receiving->entry = &stream->entry;
    bd_tracer_begin(channel->loop->service->tracer, &stream->receiving->call, &stream->head.trace_parent);
    stream->receiving->call.request.sender.key =
        bd_connection_key_id(channel->connection, &stream->credential);
    DL_APPEND(stream->exchanges, stream->receiving);
    channel->exchange_count++;
}

/* Each returns how many bytes it took. */
static size_t take_prefix(bd_grpc_stream *stream, nd_string data)
{
    if (stream->prefix_size == 0)
        begin_message(stream);
    if (stream->is_ended)
        return data.size;
    size_t size = BD_MIN(data.size, BD_GRPC_PREFIX_SIZE - stream->prefix_size);
    memcpy(stream->prefix + stream->prefix_size, data.bytes, size);
    stream->prefix_size += size;
    if (stream->prefix_size < BD_GRPC_PREFIX_SIZE)
        return size;
    uint32_t length;
    memcpy(&length, stream->prefix + 1, sizeof length);
    stream->message_left = ntohl(length);
    bd_error err;
    if (admit(stream) && read_prefix(stream, &err) != BD_OK)
        refuse_message(stream, &err);
    return size;
}

/* Encoders write fields by their numbers, so a request begins with its model's name. */
static void expect_model(bd_grpc_exchange *exchange, nd_string start)
{
    enum {
        FIRST_STRING_FIELD = 1 << 3 | 2
    };
    const uint8_t *bytes = (const uint8_t *)start.bytes;
    if (exchange->encoding == BD_IDENTITY && start.size >= 2 && bytes[0] == FIRST_STRING_FIELD &&
        bytes[1] <= BD_MIN(start.size - 2, INT8_MAX))
        bd_call_expect_model(&exchange->call, (nd_string){start.bytes + 2, bytes[1]}, (nd_string){0});
}

/* Memory is counted as it arrives, so that a length that is only announced takes none from others. */
static size_t take_content(bd_grpc_stream *stream, nd_string data)
{
    size_t size = BD_MIN(data.size, stream->message_left);
    if (stream->receiving && stream->receiving->call.body.size == 0 && stream->message_left > BD_READ_SIZE)
        expect_model(stream->receiving, data);
    stream->message_left -= size;
    bd_error err;
    if (stream->receiving && bd_call_expect_body(&stream->receiving->call, size, &err) != BD_OK)
        refuse_message(stream, &err);
    if (stream->receiving)
        bd_bytes_add(&stream->receiving->call.body, data.bytes, size);
    return size;
}

static bool has_room(const bd_grpc_stream *stream)
{
    return !is_streamed(stream) || !stream->exchanges || stream->channel->exchange_count < MOST_UNANSWERED;
}

/* Returns how much it took, and lets the client send that much more. */
static size_t take_messages(bd_grpc_stream *stream, nd_string data)
{
    size_t taken = 0;
    while (taken < data.size && !stream->is_ended && (stream->prefix_size || has_room(stream))) {
        nd_string rest = {data.bytes + taken, data.size - taken};
        if (stream->prefix_size == 0 && stream->channel->is_stopping && is_streamed(stream) &&
            taken >= stream->owed_size)
            break;
        taken += stream->prefix_size < BD_GRPC_PREFIX_SIZE ? take_prefix(stream, rest)
                                                           : take_content(stream, rest);
        if (stream->prefix_size < BD_GRPC_PREFIX_SIZE || stream->message_left)
            continue;
        stream->prefix_size = 0;
        if (stream->receiving && is_streamed(stream))
            bd_grpc_exchange_start(BD_TAKE(stream->receiving));
    }
    stream->owed_size -= BD_MIN(taken, stream->owed_size);
    stream->entry.received += taken;
    count_progress(stream, taken);
    stream->channel->has_failed |=
        nghttp2_session_consume_stream(stream->channel->http2, stream->id, taken) != 0;
    return taken;
}

/* The backlog is at most one window long, since the client gets no credit for it. */
void bd_grpc_stream_take_data(bd_grpc_stream *stream, nd_string data)
{
    size_t taken = stream->backlog.size ? 0 : take_messages(stream, data), left = data.size - taken;
    if (stream->is_ended || left == 0)
        return;
    bd_error err;
    bd_reservation_join(&stream->backlog_memory, &stream->channel->account);
    if (!bd_bytes_room(&stream->backlog, left))
        fail(stream, BD_NO_MEMORY, "out of memory");
    else if (bd_reservation_grow(&stream->backlog_memory, left, &err) != BD_OK)
        fail(stream, err.status, err.message);
    else
        bd_bytes_add(&stream->backlog, data.bytes + taken, left);
}

static void take_backlog(bd_grpc_stream *stream)
{
    bd_bytes *backlog = &stream->backlog;
    nd_buffer *kept = nd_buffer_retain(backlog->buffer);
    size_t taken = take_messages(stream, bd_view(backlog));
    nd_buffer_release(kept);
    if (stream->is_ended)
        return;
    bd_reservation_shrink(&stream->backlog_memory, taken);
    backlog->data += taken;
    backlog->size -= taken;
    backlog->capacity -= taken;
    if (backlog->size == 0)
        drop_backlog(stream);
}

void bd_grpc_stream_end_data(bd_grpc_stream *stream)
{
    stream->is_half_closed = true;
    if (stream->is_ended)
        return;
    if (is_streamed(stream))
        bd_grpc_stream_wake(stream);
    else if (stream->receiving && stream->prefix_size == 0)
        bd_grpc_exchange_start(BD_TAKE(stream->receiving));
    else
        fail(stream, BD_INVALID, "the call ended before a whole message had arrived");
}

/* Ends it if there is nothing left to answer. A reply that could not be made is its status. */
static void end_if_done(bd_grpc_stream *stream)
{
    const bd_error *outcome = has_reply(stream) ? &stream->exchanges->call.request.error : NULL;
    if (outcome && outcome->status != BD_OK) {
        fail(stream, outcome->status, outcome->message);
        return;
    }
    if (stream->exchanges)
        return;
    if (stream->is_half_closed && stream->backlog.size == 0)
        end(stream, 0, "");
    else if (stream->channel->is_stopping && is_streamed(stream))
        fail(stream, BD_UNAVAILABLE, "the server is shutting down");
}

static ssize_t give_replies(BD_UNUSED nghttp2_session *http2, BD_UNUSED int32_t id, uint8_t *out, size_t room,
                            uint32_t *flags, nghttp2_data_source *source, BD_UNUSED void *context)
{
    bd_grpc_stream *stream = source->ptr;
    size_t given = 0;
    while (given < room && has_reply(stream) && stream->exchanges->call.request.error.status == BD_OK) {
        const bd_bytes *reply = &stream->exchanges->call.reply;
        size_t size = BD_MIN(room - given, reply->size - stream->sent_size);
        memcpy(out + given, reply->data + stream->sent_size, size);
        given += size;
        stream->sent_size += size;
        if (stream->sent_size == reply->size) {
            drop_oldest(stream);
            stream->progress = LEAST_PROGRESS;
        }
    }
    if (given == 0)
        return NGHTTP2_ERR_DEFERRED;
    stream->entry.sent += given;
    count_progress(stream, given);
    if (!stream->exchanges && !is_streamed(stream)) {
        *flags |= NGHTTP2_DATA_FLAG_EOF | NGHTTP2_DATA_FLAG_NO_END_STREAM;
        end(stream, 0, "");
    } else if (is_streamed(stream)) {
        bd_grpc_stream_wake(stream);
    }
    return (ssize_t)given;
}

void bd_grpc_stream_advance(bd_grpc_stream *stream)
{
    bd_grpc_channel *channel = stream->channel;
    if (stream->backlog.size)
        take_backlog(stream);
    if (stream->is_half_closed && stream->prefix_size && stream->backlog.size == 0) {
        bd_error err = {BD_INVALID, "the call ended before a whole message had arrived"};
        stream->prefix_size = 0;
        if (stream->receiving)
            refuse_message(stream, &err);
    }
    leave_awake_list(stream);
    if (!stream->is_ended)
        end_if_done(stream);
    if (!has_reply(stream))
        return;

    if (!stream->exchanges->is_offered)
        restart_clock(stream);
    stream->exchanges->is_offered = true;
    if (stream->has_begun_reply)
        channel->has_failed |= nghttp2_session_resume_data(channel->http2, stream->id) == NGHTTP2_ERR_NOMEM;
    else
        channel->has_failed |= !bd_grpc_send_head(channel->http2, stream->id, &stream->head,
                                                  &(nghttp2_data_provider){{.ptr = stream}, give_replies});
    stream->has_begun_reply = true;
}

void bd_grpc_stream_check_time(bd_grpc_stream *stream)
{
    bd_grpc_channel *channel = stream->channel;
    /* All streams share one socket, so a client that is still working through it has stalled none. */
    uint64_t send_deadline = bd_connection_send_deadline(channel->connection);
    stream->stall_deadline = BD_MAX(stream->stall_deadline, send_deadline);
    /* One that is awake may have a reply that the client has had no chance to take. */
    bool is_stalled = waits_for_client(stream) && !stream->is_awake && now(channel) >= stream->stall_deadline;
    if (is_stalled && (stream->is_ended || !stream->has_headers))
        bd_connection_close(channel->connection);
    else if (now(channel) >= stream->deadline)
        end(stream, BD_GRPC_DEADLINE_EXCEEDED, "the call's deadline has passed");
    else if (is_stalled && has_reply(stream))
        end(stream, BD_GRPC_DEADLINE_EXCEEDED, "the reply was not taken within client_timeout");
    else if (is_stalled)
        end(stream, BD_GRPC_DEADLINE_EXCEEDED, "the request did not arrive within client_timeout");
    bd_grpc_channel_watch(channel, stream->deadline);
    if (waits_for_client(stream))
        bd_grpc_channel_watch(channel, stream->stall_deadline);
}
