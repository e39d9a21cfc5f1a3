/* src/server/grpc/headers.h: the headers of a gRPC call, and those of its reply. */
#pragma once

#include <nghttp2/nghttp2.h>

#include "server/grpc/exchange.h"
#include "server/trace/parent.h"

enum {
    BD_GRPC_MAX_HEAD = 32 << 10, /* names and values, as in HTTP/1.1 */
    BD_GRPC_DEADLINE_EXCEEDED = 4,
};

/* Begins as all zeros. */
typedef struct bd_grpc_head {
    const bd_grpc_method *method;
    bd_encoding encoding;
    unsigned accepted;   /* a bit for each bd_encoding in grpc-accept-encoding; 0 without that header */
    uint64_t timeout_ms; /* rounded up; 0 for none */
    bd_trace_parent trace_parent;
    size_t size;
    bool is_post, is_grpc;
} bd_grpc_head;

/* A failure is the call's status. */
BD_MUST_USE bd_status bd_grpc_read_header(bd_grpc_head *head, nd_string name, nd_string value, bd_error *err);

/* That of the request, unless the client has listed those that it accepts and left it out. */
bd_encoding bd_grpc_reply_encoding(const bd_grpc_head *head);

/* Whether a whole head is that of some other use of HTTP/2. */
static inline bool bd_grpc_is_foreign(const bd_grpc_head *head)
{
    return head->size <= BD_GRPC_MAX_HEAD && !(head->is_grpc && head->is_post);
}

/* Both return false if there is no memory. */
bool bd_grpc_send_head(nghttp2_session *http2, int32_t id, const bd_grpc_head *head,
                       const nghttp2_data_provider *messages);

/* Ends the reply: as its trailers if `has_head`, and otherwise as all of it. */
bool bd_grpc_send_status(nghttp2_session *http2, int32_t id, const bd_grpc_head *head, bool has_head,
                         int code, const char *message);
