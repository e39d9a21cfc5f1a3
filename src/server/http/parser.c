#include "server/http/parser.h"

#include <llhttp.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/util.h"

enum {
    STOP = -1 /* what a callback returns to end the stream, once the handler knows why */
};

struct bd_http_parser {
    llhttp_t llhttp;
    const bd_http_handler *handler;
    void *context;
    bd_http_head head;
    bd_bytes text; /* the target, then the name and value of the header being read */
    bd_bytes authorization;
    size_t name_size, head_size;
    uint64_t data_left; /* of a body or a chunk, whose bytes are not lines */
    char last;          /* the byte before the next, where that is part of a line */
    bool is_in_message, is_past_head, has_stopped;
    char text_room[160]; /* which most requests need no more than */
};

static int stop(bd_http_parser *parser)
{
    parser->has_stopped = true;
    return STOP;
}

BD_PRINTF(3, 4) static int fail(bd_http_parser *parser, int code, const char *format, ...)
{
    char message[256];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    parser->handler->fail(parser->context, code, message);
    return stop(parser);
}

static int begin_message(llhttp_t *llhttp)
{
    bd_http_parser *parser = llhttp->data;
    parser->head = (bd_http_head){.json_size = BD_ALL_JSON};
    parser->head_size = parser->name_size = 0;
    parser->text = BD_BYTES_IN(parser->text_room);
    parser->is_in_message = true;
    parser->is_past_head = false;
    return parser->handler->begin(parser->context) ? 0 : stop(parser);
}

static int end_target(llhttp_t *llhttp)
{
    bd_http_parser *parser = llhttp->data;
    parser->head.method = llhttp_method_name(llhttp->method);
    parser->head.target = parser->text.data;
    parser->head.target_size = parser->text.size;
    parser->handler->line(parser->context, &parser->head);
    return 0;
}

static int add_text(llhttp_t *llhttp, const char *data, size_t size)
{
    bd_http_parser *parser = llhttp->data;
    parser->head_size += size;
    bd_bytes_add(&parser->text, data, size);
    if (parser->text.has_failed)
        return fail(parser, 503, "out of memory");
    if (parser->head_size <= BD_HTTP_MAX_HEAD)
        return 0;
    int code = parser->head.method ? 431 : 414;
    if (!parser->head.method)
        end_target(llhttp); /* its beginning decides the shape of the error */
    return fail(parser, code, "the request's URL and headers exceed %d bytes", BD_HTTP_MAX_HEAD);
}

static int end_name(llhttp_t *llhttp)
{
    bd_http_parser *parser = llhttp->data;
    parser->name_size = parser->text.size - parser->head.target_size;
    return parser->name_size ? 0 : fail(parser, 400, "malformed HTTP: a header has no name");
}

static int read_json_size(bd_http_parser *parser, nd_string value)
{
    size_t size = 0;
    bool is_number = value.size > 0 && value.size < 19;
    for (size_t i = 0; is_number && i < value.size; i++) {
        is_number = value.bytes[i] >= '0' && value.bytes[i] <= '9';
        size = size * 10 + (size_t)(value.bytes[i] - '0');
    }
    if (!is_number || (parser->head.json_size != BD_ALL_JSON && parser->head.json_size != size))
        return fail(parser, 400,
                    "Inference-Header-Content-Length: expected one number of bytes, but got \"%s\"",
                    bd_quote(value).text);
    parser->head.json_size = size;
    return 0;
}

static bd_encoding encoding_named(nd_string name)
{
    return bd_string_is_word(name, "gzip") || bd_string_is_word(name, "x-gzip") ? BD_GZIP
           : bd_string_is_word(name, "deflate")                                 ? BD_DEFLATE
                                                                                : BD_IDENTITY;
}

static int read_encoding(bd_http_parser *parser, nd_string value)
{
    if (value.size == 0 || bd_string_is_word(value, "identity"))
        return 0;
    if (parser->head.encoding || !encoding_named(value))
        return fail(parser, 501, "Content-Encoding \"%s\" is not supported; use gzip or deflate, once",
                    bd_quote(value).text);
    parser->head.encoding = encoding_named(value);
    return 0;
}

/* Takes the first that is known and whose weight is not 0. */
static void read_accepted(bd_http_head *head, nd_string list)
{
    size_t count = 0;
    for (; list.size; count++) {
        nd_string item = bd_string_cut(&list, ',');
        bd_encoding encoding = encoding_named(bd_string_cut(&item, ';'));
        bool has_weight = item.size == 0;
        for (size_t i = 0; i < item.size; i++)
            has_weight |= item.bytes[i] >= '1' && item.bytes[i] <= '9';
        if (has_weight && !head->accepted)
            head->accepted = encoding;
    }
    head->requires_encoding = count == 1;
}

static int keep_authorization(bd_http_parser *parser, nd_string value)
{
    bd_bytes *kept = &parser->authorization;
    kept->size = 0;
    bd_bytes_add(kept, value.bytes, value.size);
    parser->head.authorization = bd_view(kept);
    return kept->has_failed ? fail(parser, 503, "out of memory") : 0;
}

/* llhttp would act on these even here. */
static int check_trailer(bd_http_parser *parser, nd_string name)
{
    if (bd_string_is_word(name, "content-length") || bd_string_is_word(name, "transfer-encoding"))
        return fail(parser, 400, "malformed HTTP: %s may not be a trailer", bd_quote(name).text);
    return 0;
}

static int end_header(llhttp_t *llhttp)
{
    bd_http_parser *parser = llhttp->data;
    nd_string name = {parser->text.data + parser->head.target_size, parser->name_size};
    nd_string value = {name.bytes + name.size, parser->text.size - parser->head.target_size - name.size};
    value = bd_string_trim(value);
    parser->text.size = parser->head.target_size;
    parser->name_size = 0;

    if (parser->is_past_head)
        return check_trailer(parser, name);
    if (bd_string_is_word(name, "inference-header-content-length"))
        return read_json_size(parser, value);
    if (bd_string_is_word(name, "authorization"))
        return keep_authorization(parser, value);
    if (bd_string_is_word(name, "content-encoding"))
        return read_encoding(parser, value);
    if (bd_string_is_word(name, "traceparent"))
        bd_trace_parent_read(&parser->head.trace_parent, value);
    if (bd_string_is_word(name, "accept-encoding"))
        read_accepted(&parser->head, value);
    if (bd_string_is_word(name, "transfer-encoding") && !bd_string_is_word(value, "chunked"))
        return fail(parser, 400, "Transfer-Encoding: expected chunked, but got \"%s\"", bd_quote(value).text);
    if (bd_string_is_word(name, "expect") && !bd_string_is_word(value, "100-continue"))
        return fail(parser, 417, "Expect: only 100-continue is supported, but got \"%s\"",
                    bd_quote(value).text);
    parser->head.expects_continue |= bd_string_is_word(name, "expect");
    return 0;
}

static int end_head(llhttp_t *llhttp)
{
    bd_http_parser *parser = llhttp->data;
    bd_http_head *head = &parser->head;
    if (llhttp->http_major != 1)
        return fail(parser, 505, "expected HTTP/1.1, but got HTTP/%d.%d", llhttp->http_major,
                    llhttp->http_minor);
    llhttp->upgrade = 0; /* an offer to change protocol may be ignored, as curl --http2 expects */
    parser->is_past_head = true;
    head->is_chunked = llhttp->flags & F_CHUNKED;
    head->content_length = head->is_chunked ? 0 : llhttp->content_length;
    parser->data_left = head->content_length;
    head->is_version_1_0 = llhttp->http_minor == 0;
    /* HTTP/1.0 has no chunks, so a proxy may have seen the request end elsewhere (RFC 9112, 6.1). */
    head->keeps_alive = llhttp_should_keep_alive(llhttp) && !(head->is_version_1_0 && head->is_chunked);
    head->expects_continue &= !head->is_version_1_0;
    head->target = parser->text.data;
    return parser->handler->head(parser->context, head) ? 0 : stop(parser);
}

static int begin_chunk(llhttp_t *llhttp)
{
    ((bd_http_parser *)llhttp->data)->data_left = llhttp->content_length;
    return 0;
}

static int add_body(llhttp_t *llhttp, const char *data, size_t size)
{
    bd_http_parser *parser = llhttp->data;
    return parser->handler->body(parser->context, data, size) ? 0 : stop(parser);
}

static int end_message(llhttp_t *llhttp)
{
    bd_http_parser *parser = llhttp->data;
    parser->head.target = parser->text.data; /* trailers may have moved it */
    bool goes_on = parser->handler->end(parser->context, &parser->head);
    parser->head.method = NULL;
    parser->is_in_message = false;
    bd_bytes_release(&parser->text);
    if (parser->authorization.buffer)
        bd_bytes_release(&parser->authorization);
    return goes_on ? 0 : HPE_PAUSED;
}

bd_http_parser *bd_http_parser_new(const bd_http_handler *handler, void *context)
{
    static const llhttp_settings_t settings = {
        .on_message_begin = begin_message,
        .on_url = add_text,
        .on_url_complete = end_target,
        .on_header_field = add_text,
        .on_header_field_complete = end_name,
        .on_header_value = add_text,
        .on_header_value_complete = end_header,
        .on_headers_complete = end_head,
        .on_chunk_header = begin_chunk,
        .on_body = add_body,
        .on_message_complete = end_message,
    };
    bd_http_parser *parser = calloc(1, sizeof *parser);
    if (!parser)
        return NULL;
    llhttp_init(&parser->llhttp, HTTP_REQUEST, &settings);
    parser->llhttp.data = parser;
    parser->handler = handler;
    parser->context = context;
    return parser;
}

void bd_http_parser_free(bd_http_parser *parser)
{
    if (!parser)
        return;
    bd_bytes_release(&parser->text);
    bd_bytes_release(&parser->authorization);
    free(parser);
}

/* A proxy and a server that disagree on where a line ends can be made to disagree on where a request does.
 * llhttp 8 lets some of these through, so it is given a line at a time. NULL if `next` may
 * follow `last`. */
static const char *line_fault(char last, char next)
{
    if (last == '\n' && (next == ' ' || next == '\t'))
        return "a line starts with a space or a tab";
    if ((last == '\r') != (next == '\n'))
        return "a line must end with CR and LF";
    return NULL;
}

/* The rest of the line, or less, so that only its first byte can have a fault. */
static size_t line_piece_size(const char *data, size_t size)
{
    const char *lf = memchr(data, '\n', size);
    size_t before_lf = lf ? (size_t)(lf - data) : size;
    const char *cr = memchr(data, '\r', before_lf);
    if (cr)
        return (size_t)(cr - data) + (cr + 1 == lf ? 2 : 1);
    return before_lf ? before_lf : 1;
}

/* How much of `data` llhttp gets next. 0 once the stream has failed. */
static size_t next_piece(bd_http_parser *parser, const char *data, size_t size)
{
    if (parser->data_left) {
        size = BD_MIN(size, parser->data_left);
        parser->data_left -= size;
        return size;
    }
    const char *fault = parser->is_in_message ? line_fault(parser->last, *data) : NULL;
    if (fault) {
        fail(parser, 400, "malformed HTTP: %s", fault);
        return 0;
    }
    size = line_piece_size(data, size);
    parser->last = data[size - 1];
    return size;
}

size_t bd_http_parse(bd_http_parser *parser, const char *data, size_t size)
{
    llhttp_errno_t result = HPE_OK;
    for (size_t done = 0, piece; done < size && result == HPE_OK && !parser->has_stopped; done += piece) {
        piece = next_piece(parser, data + done, size - done);
        if (piece)
            result = llhttp_execute(&parser->llhttp, data + done, piece);
    }
    if (result == HPE_OK || parser->has_stopped)
        return size;
    if (result == HPE_PAUSED) {
        llhttp_resume(&parser->llhttp);
        return (size_t)(llhttp_get_error_pos(&parser->llhttp) - data);
    }
    if (result == HPE_PAUSED_H2_UPGRADE)
        fail(parser, 505, "HTTP/2 must begin its connection; go on in HTTP/1.1");
    else
        fail(parser, 400, "malformed HTTP: %s", llhttp_get_error_reason(&parser->llhttp));
    return size;
}
