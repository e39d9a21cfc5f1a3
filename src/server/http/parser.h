/* src/server/http/parser.h: HTTP/1.1 requests from a stream of bytes. The only user of llhttp. */
#pragma once

#include "server/codec/compression.h"
#include "server/codec/rest.h"
#include "server/trace/parent.h"

enum {
    BD_HTTP_MAX_HEAD = 32 << 10 /* the target, and the names and values of headers and trailers */
};

/* It lasts until the request's `end` has returned. */
typedef struct bd_http_head {
    const char *method;
    char *target; /* may be overwritten */
    size_t target_size;
    uint64_t content_length; /* 0 if chunked */
    size_t json_size;        /* Inference-Header-Content-Length, or BD_ALL_JSON */
    nd_string authorization;
    bd_trace_parent trace_parent;
    bd_encoding encoding;   /* of the body */
    bd_encoding accepted;   /* for the reply */
    bool requires_encoding; /* it accepts no other compression, so it is not just a library's default */
    bool is_chunked, expects_continue, keeps_alive, is_version_1_0;
} bd_http_head;

/* Those that return false make bd_http_parse return, to be called again or not. */
typedef struct bd_http_handler {
    bool (*begin)(void *context);
    void (*line)(void *context, const bd_http_head *head); /* only the method and the target are known */
    bool (*head)(void *context, const bd_http_head *head);
    bool (*body)(void *context, const char *data, size_t size);
    bool (*end)(void *context, const bd_http_head *head);

    /* The stream cannot be read any further. */
    void (*fail)(void *context, int code, const char *message);
} bd_http_handler;

typedef struct bd_http_parser bd_http_parser;

/* NULL if there is no memory. */
bd_http_parser *bd_http_parser_new(const bd_http_handler *handler, void *context);

/* Accepts NULL. */
void bd_http_parser_free(bd_http_parser *parser);

/* Returns how many bytes it took. It can go on only if it was `end` that stopped it. */
size_t bd_http_parse(bd_http_parser *parser, const char *data, size_t size);
