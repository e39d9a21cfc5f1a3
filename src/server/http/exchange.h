/* src/server/http/exchange.h: one HTTP request and its reply. */
#pragma once

#include "server/http/parser.h"
#include "server/loop/loop.h"
#include "server/net/access_log.h"

typedef struct bd_http_session bd_http_session;

/* Whose shape an error has. */
typedef enum bd_error_shape {
    BD_ERROR_PLAIN, /* KServe's and Ollama's */
    BD_ERROR_OPENAI,
    BD_ERROR_COHERE,
    BD_ERROR_TEI,
} bd_error_shape;

typedef struct bd_exchange {
    bd_call call;         /* first, so that a codec can cast it back */
    size_t json_size;     /* of the body, then of the reply */
    bd_encoding encoding; /* likewise */
    bd_encoding accepted;
    bool requires_encoding; /* as in bd_http_head */
    int code;               /* 0 until there is a reply */
    const char *allow;
    const char *content_type; /* NULL for JSON */
    bool is_pending, is_head, is_version_1_0, owes_continue;
    bool is_keyless; /* as in bd_control_request */
    bool has_route;
    bool keeps_reply; /* that its handler writes as it fails */
    bd_error_shape error_shape;
    bd_access_entry entry;

    bd_http_session *session; /* NULL once its connection is gone */
    struct bd_exchange *prev, *next;
    bd_bytes head;
    nd_buffer *memory;
    char head_room[160]; /* which most heads fit */
} bd_exchange;

/* NULL if there is no memory. `codec` is for an infer call. */
bd_exchange *bd_exchange_new(bd_loop *loop, const bd_codec *codec, bd_account *account);
void bd_exchange_free(bd_exchange *exchange);

/* The parts of that codec that do not depend on the connection. */
bd_status bd_exchange_decode(bd_call *call, bd_error *err);
bd_status bd_exchange_encode(bd_call *call, bd_error *err);
uint64_t bd_exchange_find_timeout(bd_call *call);
bd_status bd_exchange_find_sequence(bd_call *call, bd_error *err);

/* Makes the reply an error, in the shape that the client expects. */
void bd_exchange_fail(bd_exchange *exchange, int code, const char *message);

/* Gives it the outcome of its call, which has just finished. */
void bd_exchange_conclude(bd_exchange *exchange);

/* Writes exchange->head for a reply that is ready. False if there is no memory. */
bool bd_exchange_write_head(bd_exchange *exchange, bool is_last);
