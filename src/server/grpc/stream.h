/* src/server/grpc/stream.h: one gRPC call: its messages in, and their replies out in the same order. */
#pragma once

#include "server/grpc/headers.h"
#include "server/net/connection.h"

typedef struct bd_grpc_stream bd_grpc_stream;

/* What the streams of a connection share. Times are the loop's. */
typedef struct bd_grpc_channel {
    bd_connection *connection;
    bd_loop *loop;
    nghttp2_session *http2;
    bd_grpc_stream *streams, *awake;
    size_t exchange_count;
    bd_account account;
    uint64_t due;     /* when the connection's timer fires */
    bool has_failed;  /* nghttp2 ran out of memory */
    bool is_stopping; /* no stream takes a message that had not begun to arrive */
} bd_grpc_channel;

struct bd_grpc_stream {
    bd_grpc_channel *channel;
    int32_t id;
    bd_grpc_head head;
    bd_error *refusal; /* of its headers */
    bd_credential credential;
    bd_access_entry entry;
    int code; /* its status, for the access log */
    bd_grpc_stream *prev, *next, *prev_awake, *next_awake;
    nd_buffer *memory;

    bd_grpc_exchange *exchanges; /* oldest first */
    size_t sent_size;            /* of the oldest one's reply */
    bd_grpc_exchange *receiving; /* NULL between messages, and while a refused one passes */
    uint8_t prefix[BD_GRPC_PREFIX_SIZE];
    size_t prefix_size, message_left;
    bd_bytes backlog; /* what arrived while there was no room for more exchanges */
    size_t owed_size; /* how much of the backlog had arrived when the channel began to stop */
    bd_reservation backlog_memory;

    uint64_t deadline, stall_deadline;
    size_t progress;
    bool is_awake, has_headers, is_half_closed, has_begun_reply, is_ended, is_health;
};

/* Has the connection told of a BD_EVENT_TIMEOUT no later than `due`. */
void bd_grpc_channel_watch(bd_grpc_channel *channel, uint64_t due);

/* The loop's time once the duration under this key has passed; BD_NEVER for 0. */
uint64_t bd_grpc_channel_after(const bd_grpc_channel *channel, bd_key timeout);

/* NULL if there is no memory. Freeing one drops its queued work. */
bd_grpc_stream *bd_grpc_stream_new(bd_grpc_channel *channel, int32_t id);
void bd_grpc_stream_free(bd_grpc_stream *stream);

/* What the client sends, in this order. */
void bd_grpc_stream_take_header(bd_grpc_stream *stream, nd_string name, nd_string value);
void bd_grpc_stream_end_headers(bd_grpc_stream *stream);
void bd_grpc_stream_take_data(bd_grpc_stream *stream, nd_string data);
void bd_grpc_stream_end_data(bd_grpc_stream *stream);

/* Puts it on the channel's list of those to advance. */
void bd_grpc_stream_wake(bd_grpc_stream *stream);

/* Takes it off that list, takes the messages that there is room for, and gives nghttp2 what is ready. */
void bd_grpc_stream_advance(bd_grpc_stream *stream);

/* Ends it if its time is up, and otherwise watches for that. */
void bd_grpc_stream_check_time(bd_grpc_stream *stream);
