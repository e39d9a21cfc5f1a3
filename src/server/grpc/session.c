#include "server/grpc/session.h"

#include <arpa/inet.h>

#include "server/grpc/stream.h"

enum {
    MOST_STREAMS = 1024,
    STREAM_WINDOW = 4 << 20,
    CONNECTION_WINDOW = 1 << 30, /* max_memory is what bounds all the streams together */
    LARGEST_FRAME = 1 << 20,
    WRITE_SIZE = 256 << 10,
    MOST_QUEUED_FRAMES = 4 * MOST_STREAMS, /* before a client that does not read is no longer read from */
    RESET_BURST = 10000,                   /* clients reset every call whose deadline passes */
    RESETS_PER_SECOND = 1000,
    DRAINING_MS = 100, /* for a call that was already on its way when the server began to stop */
};

typedef struct session {
    bd_grpc_channel channel;
    bd_bytes out;
    uint64_t idle_deadline, stop_deadline;
    bool is_broken; /* nghttp2 has given up, so only a GOAWAY is left to send */
    uint32_t goaway_code;
} session;

static bd_grpc_stream *stream_of(nghttp2_session *http2, int32_t id)
{
    return nghttp2_session_get_stream_user_data(http2, id);
}

static int begin_headers(nghttp2_session *http2, const nghttp2_frame *frame, void *context)
{
    session *s = context;
    if (frame->headers.cat != NGHTTP2_HCAT_REQUEST)
        return 0;
    bd_grpc_stream *stream = bd_grpc_stream_new(&s->channel, frame->hd.stream_id);
    if (!stream)
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    return nghttp2_session_set_stream_user_data(http2, stream->id, stream);
}

static int take_header(nghttp2_session *http2, const nghttp2_frame *frame, const uint8_t *name,
                       size_t name_size, const uint8_t *value, size_t value_size, BD_UNUSED uint8_t flags,
                       BD_UNUSED void *context)
{
    bd_grpc_stream *stream = stream_of(http2, frame->hd.stream_id);
    if (stream)
        bd_grpc_stream_take_header(stream, (nd_string){(const char *)name, name_size},
                                   bd_string_trim((nd_string){(const char *)value, value_size}));
    return 0;
}

static int take_data(nghttp2_session *http2, BD_UNUSED uint8_t flags, int32_t id, const uint8_t *data,
                     size_t size, BD_UNUSED void *context)
{
    bd_grpc_stream *stream = stream_of(http2, id);
    if (stream)
        bd_grpc_stream_take_data(stream, (nd_string){(const char *)data, size});
    return nghttp2_session_consume_connection(http2, size) == 0 ? 0 : NGHTTP2_ERR_CALLBACK_FAILURE;
}

static bool ends_stream(const nghttp2_frame *frame)
{
    return (frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA) &&
           frame->hd.flags & NGHTTP2_FLAG_END_STREAM;
}

static int end_frame(nghttp2_session *http2, const nghttp2_frame *frame, BD_UNUSED void *context)
{
    bd_grpc_stream *stream = stream_of(http2, frame->hd.stream_id);
    if (stream && frame->hd.type == NGHTTP2_HEADERS && !stream->has_headers)
        bd_grpc_stream_end_headers(stream);
    if (stream && ends_stream(frame))
        bd_grpc_stream_end_data(stream);
    return 0;
}

/* A client that has its status need not send the rest. */
static int note_sent_frame(nghttp2_session *http2, const nghttp2_frame *frame, BD_UNUSED void *context)
{
    if (!ends_stream(frame) || nghttp2_session_get_stream_remote_close(http2, frame->hd.stream_id))
        return 0;
    return nghttp2_submit_rst_stream(http2, NGHTTP2_FLAG_NONE, frame->hd.stream_id, NGHTTP2_NO_ERROR);
}

static void wait_for_call(session *s)
{
    s->idle_deadline = bd_grpc_channel_after(&s->channel, BD_KEY_IDLE_TIMEOUT);
    bd_grpc_channel_watch(&s->channel, s->idle_deadline);
}

static int close_stream(nghttp2_session *http2, int32_t id, BD_UNUSED uint32_t code, void *context)
{
    session *s = context;
    bd_grpc_stream *stream = stream_of(http2, id);
    if (stream)
        bd_grpc_stream_free(stream);
    if (stream && !s->channel.streams)
        wait_for_call(s);
    return 0;
}

static bool start_http2(session *s)
{
    nghttp2_session_callbacks *callbacks = NULL;
    nghttp2_option *options = NULL;
    if (nghttp2_session_callbacks_new(&callbacks) == 0 && nghttp2_option_new(&options) == 0) {
        nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, begin_headers);
        nghttp2_session_callbacks_set_on_header_callback(callbacks, take_header);
        nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, take_data);
        nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, end_frame);
        nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, note_sent_frame);
        nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, close_stream);
        nghttp2_option_set_no_recv_client_magic(options, true);
        nghttp2_option_set_no_auto_window_update(options, true);
        /* gRPC's clients send such values, and its specification lets a server trim them. */
        nghttp2_option_set_no_rfc9113_leading_and_trailing_ws_validation(options, true);
        nghttp2_option_set_no_closed_streams(options, true);
        nghttp2_option_set_stream_reset_rate_limit(options, RESET_BURST, RESETS_PER_SECOND);
        nghttp2_session *http2;
        if (nghttp2_session_server_new2(&http2, callbacks, s, options) == 0)
            s->channel.http2 = http2;
    }
    nghttp2_session_callbacks_del(callbacks);
    nghttp2_option_del(options);

    /* NO_RFC7540_PRIORITIES is left out: the scheduler that it picks in 1.52 uses freed memory when it has no
     * more. */
    static const nghttp2_settings_entry settings[] = {
        {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, MOST_STREAMS},
        {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, STREAM_WINDOW},
        {NGHTTP2_SETTINGS_MAX_FRAME_SIZE, LARGEST_FRAME},
        {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, BD_GRPC_MAX_HEAD},
    };
    return s->channel.http2 &&
           nghttp2_submit_settings(s->channel.http2, NGHTTP2_FLAG_NONE, settings, BD_COUNT(settings)) == 0 &&
           nghttp2_session_set_local_window_size(s->channel.http2, NGHTTP2_FLAG_NONE, 0, CONNECTION_WINDOW) ==
               0;
}

static void drop_streams(session *s)
{
    for (bd_grpc_stream *stream = s->channel.streams, *next; stream; stream = next) {
        next = stream->next;
        bd_grpc_stream_free(stream);
    }
}

static void close_session(void *context)
{
    session *s = context;
    drop_streams(s);
    nghttp2_session_del(s->channel.http2);
    bd_account_close(&s->channel.account, s->channel.loop->calls.budget);
    bd_bytes_release(&s->out);
    free(s);
}

static void *open_session(bd_connection *connection, void *loop)
{
    session *s = malloc(sizeof *s);
    if (!s)
        return NULL;
    *s = (session){.channel = {connection, loop, .account.kind = BD_CONNECTION_ACCOUNT, .due = BD_NEVER},
                   .stop_deadline = BD_NEVER};
    if (!start_http2(s)) {
        close_session(s);
        return NULL;
    }
    wait_for_call(s);
    bd_connection_wake(connection);
    return s;
}

static uv_buf_t destination(BD_UNUSED void *context)
{
    return (uv_buf_t){0};
}

static size_t receive(void *context, const char *data, size_t size)
{
    session *s = context;
    bd_grpc_channel *channel = &s->channel;
    bd_connection_wake(channel->connection);
    if (nghttp2_session_get_outbound_queue_size(channel->http2) > MOST_QUEUED_FRAMES)
        return 0;
    ssize_t result = nghttp2_session_mem_recv(channel->http2, (const uint8_t *)data, size);
    if (result < 0) {
        bool is_ours = result == NGHTTP2_ERR_NOMEM || result == NGHTTP2_ERR_CALLBACK_FAILURE;
        s->is_broken = true;
        s->goaway_code = is_ours ? NGHTTP2_INTERNAL_ERROR : NGHTTP2_ENHANCE_YOUR_CALM;
        drop_streams(s);
        bd_connection_stop_receiving(channel->connection);
    }
    return size;
}

/* Calls that have begun are answered, and the connection closes after the last. */
static void go_away(session *s)
{
    bd_grpc_channel *channel = &s->channel;
    channel->is_stopping = true;
    channel->has_failed |= nghttp2_submit_goaway(channel->http2, NGHTTP2_FLAG_NONE,
                                                 nghttp2_session_get_last_proc_stream_id(channel->http2),
                                                 NGHTTP2_NO_ERROR, NULL, 0) != 0;
    for (bd_grpc_stream *stream = channel->streams; stream; stream = stream->next) {
        stream->owed_size = stream->backlog.size;
        bd_grpc_stream_wake(stream);
    }
}

static void check_time(session *s)
{
    bd_grpc_channel *channel = &s->channel;
    uint64_t due = BD_MIN(s->stop_deadline, channel->streams ? BD_NEVER : s->idle_deadline);
    channel->due = BD_NEVER;
    if (!channel->is_stopping && uv_now(&channel->loop->uv) >= due)
        go_away(s);
    else if (!channel->is_stopping)
        bd_grpc_channel_watch(channel, due);
    for (bd_grpc_stream *stream = channel->streams; stream; stream = stream->next)
        bd_grpc_stream_check_time(stream);
}

static void notify(void *context, bd_event event)
{
    session *s = context;
    bd_grpc_channel *channel = &s->channel;
    if (s->is_broken)
        return;
    if (event == BD_EVENT_TIMEOUT) {
        check_time(s);
    } else if (event != BD_EVENT_SHUTDOWN) {
        bd_connection_close(channel->connection);
    } else if (s->stop_deadline == BD_NEVER) {
        channel->has_failed |= nghttp2_submit_shutdown_notice(channel->http2) != 0;
        s->stop_deadline = uv_now(&channel->loop->uv) + DRAINING_MS;
        bd_grpc_channel_watch(channel, s->stop_deadline);
    }
    bd_connection_wake(channel->connection);
}

/* After a flood nghttp2 may only be freed, so this frame is our own. It claims every stream, so that the
 * client retries none that may have run. */
static void add_goaway(session *s)
{
    const uint32_t payload[] = {htonl(INT32_MAX), htonl(s->goaway_code)};
    const uint8_t head[9] = {0, 0, sizeof payload, NGHTTP2_GOAWAY};
    bd_bytes_add(&s->out, head, sizeof head);
    bd_bytes_add(&s->out, payload, sizeof payload);
    s->goaway_code = NGHTTP2_NO_ERROR;
}

static void gather_frames(session *s)
{
    bd_grpc_channel *channel = &s->channel;
    while (s->out.size < WRITE_SIZE) {
        while (channel->awake)
            bd_grpc_stream_advance(channel->awake);
        const uint8_t *frame;
        ssize_t size = nghttp2_session_mem_send(channel->http2, &frame);
        channel->has_failed |= size < 0;
        if (size <= 0)
            return;
        bd_bytes_add(&s->out, frame, (size_t)size);
        if (s->out.has_failed)
            return;
    }
    bd_connection_wake(channel->connection);
}

static void flush(void *context)
{
    session *s = context;
    bd_grpc_channel *channel = &s->channel;
    while (channel->awake)
        bd_grpc_stream_advance(channel->awake);
    if (bd_connection_is_writing(channel->connection))
        return;
    bd_bytes_release(&s->out);
    if (!s->is_broken)
        gather_frames(s);
    else if (s->goaway_code != NGHTTP2_NO_ERROR)
        add_goaway(s);
    if (channel->has_failed || s->out.has_failed) {
        bd_connection_close(channel->connection);
        return;
    }
    if (s->out.size)
        bd_connection_write(channel->connection, &(uv_buf_t){.base = s->out.data, .len = s->out.size}, 1);
    bd_connection_resume(channel->connection);
    if (bd_connection_is_writing(channel->connection))
        return;

    bd_bytes_release(&s->out);
    if (s->is_broken ||
        !(nghttp2_session_want_read(channel->http2) || nghttp2_session_want_write(channel->http2))) {
        drop_streams(s);
        bd_connection_finish(channel->connection);
    }
}

const bd_protocol bd_grpc_protocol = {open_session,  destination,         receive, notify, flush,
                                      close_session, NGHTTP2_CLIENT_MAGIC};
