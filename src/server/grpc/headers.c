#include "server/grpc/headers.h"

#include <ctype.h>
#include <stdio.h>

#include "server/grpc/methods.h"

enum {
    MOST_TIMEOUT_DIGITS = 8,
    HEADER_OVERHEAD = 32, /* what HTTP/2 counts for each, so that empty ones are not free */
};

static const char *const encodings[] = {
    [BD_IDENTITY] = "identity", [BD_GZIP] = "gzip", [BD_DEFLATE] = "deflate"};

static bd_status read_encoding(bd_grpc_head *head, nd_string value, bd_error *err)
{
    for (size_t i = 0; i < BD_COUNT(encodings); i++) {
        if (bd_string_is_word(value, encodings[i])) {
            head->encoding = (bd_encoding)i;
            return BD_OK;
        }
    }
    return bd_fail(err, BD_UNSUPPORTED, "grpc-encoding \"%s\" is not supported; use gzip or deflate",
                   bd_quote(value).text);
}

static void read_accepted(bd_grpc_head *head, nd_string list)
{
    head->accepted |= 1U << BD_IDENTITY;
    while (list.size) {
        nd_string name = bd_string_cut(&list, ',');
        for (size_t i = 0; i < BD_COUNT(encodings); i++)
            if (bd_string_is_word(name, encodings[i]))
                head->accepted |= 1U << i;
    }
}

bd_encoding bd_grpc_reply_encoding(const bd_grpc_head *head)
{
    return !head->accepted || head->accepted & 1U << head->encoding ? head->encoding : BD_IDENTITY;
}

static bd_status read_timeout(bd_grpc_head *head, nd_string value, bd_error *err)
{
    static const char units[] = {'n', 'u', 'm', 'S', 'M', 'H'};
    static const uint64_t unit_ns[] = {1,           BD_NS_PER_US,     BD_NS_PER_MS,
                                       BD_NS_PER_S, 60 * BD_NS_PER_S, 3600 * BD_NS_PER_S};
    uint64_t count = 0, ns;
    size_t digits = 0;
    for (; digits < BD_MIN(value.size, MOST_TIMEOUT_DIGITS) && isdigit((unsigned char)value.bytes[digits]);
         digits++)
        count = count * 10 + (uint64_t)(value.bytes[digits] - '0');
    const char *unit =
        digits && value.size == digits + 1 ? memchr(units, value.bytes[digits], sizeof units) : NULL;
    if (!unit)
        return bd_fail(err, BD_INVALID, "grpc-timeout: expected up to 8 digits and a unit, but got \"%s\"",
                       bd_quote(value).text);
    head->timeout_ms = bd_checked_mul(count, unit_ns[unit - units], &ns) ? ns / BD_NS_PER_MS + 1 : 0;
    return BD_OK;
}

bd_status bd_grpc_read_header(bd_grpc_head *head, nd_string name, nd_string value, bd_error *err)
{
    head->size += name.size + value.size + HEADER_OVERHEAD;
    if (head->size > BD_GRPC_MAX_HEAD)
        return bd_fail(err, BD_TOO_LARGE, "the call's headers exceed %d bytes", BD_GRPC_MAX_HEAD);
    if (bd_string_is(name, ":path"))
        return bd_grpc_find_method(value, &head->method, err);
    if (bd_string_is(name, "grpc-timeout"))
        return read_timeout(head, value, err);
    if (bd_string_is(name, "grpc-encoding"))
        return read_encoding(head, value, err);
    if (bd_string_is(name, "grpc-accept-encoding"))
        read_accepted(head, value);
    else if (bd_string_is(name, "traceparent"))
        bd_trace_parent_read(&head->trace_parent, value);
    else if (bd_string_is(name, ":method"))
        head->is_post = bd_string_is(value, "POST");
    else if (bd_string_is(name, "content-type"))
        head->is_grpc = bd_string_is(value, "application/grpc") ||
                        bd_has_prefix(value, "application/grpc+proto") ||
                        bd_has_prefix(value, "application/grpc;");
    return BD_OK;
}

static nghttp2_nv header(const char *name, const char *value, bool is_literal)
{
    return (nghttp2_nv){(uint8_t *)name, (uint8_t *)value, strlen(name), strlen(value),
                        NGHTTP2_NV_FLAG_NO_COPY_NAME | (is_literal ? NGHTTP2_NV_FLAG_NO_COPY_VALUE : 0)};
}

/* A request that is not gRPC gets an HTTP error, or it would take 200 for success. */
static size_t list_head(const bd_grpc_head *head, nghttp2_nv *out)
{
    out[0] = header(":status", bd_grpc_is_foreign(head) ? "415" : "200", true);
    out[1] = header("content-type", "application/grpc", true);
    out[2] = header("grpc-accept-encoding", "identity,deflate,gzip", true);
    bd_encoding encoding = bd_grpc_reply_encoding(head);
    out[3] = header("grpc-encoding", encodings[encoding], true);
    return encoding == BD_IDENTITY ? 3 : 4;
}

bool bd_grpc_send_head(nghttp2_session *http2, int32_t id, const bd_grpc_head *head,
                       const nghttp2_data_provider *messages)
{
    nghttp2_nv headers[4];
    return nghttp2_submit_response(http2, id, headers, list_head(head, headers), messages) == 0;
}

static void percent_encode(const char *text, char *out)
{
    for (const char *at = text; *at; at++) {
        bool is_edge = at == text || !at[1]; /* where a header may have no space */
        if (*at >= (is_edge ? '!' : ' ') && *at <= '~' && *at != '%')
            *out++ = *at;
        else
            out += snprintf(out, sizeof "%00", "%%%02X", (unsigned char)*at);
    }
    *out = '\0';
}

bool bd_grpc_send_status(nghttp2_session *http2, int32_t id, const bd_grpc_head *head, bool has_head,
                         int code, const char *message)
{
    nghttp2_nv headers[6];
    char digits[] = {(char)('0' + code / 10), (char)('0' + code % 10), '\0'}, encoded[3 * BD_MESSAGE_SIZE];
    size_t count = has_head ? 0 : list_head(head, headers);
    headers[count++] = header("grpc-status", digits + (code < 10), false);
    if (code) {
        percent_encode(message, encoded);
        headers[count++] = header("grpc-message", encoded, false);
    }
    return (has_head ? nghttp2_submit_trailer(http2, id, headers, count)
                     : nghttp2_submit_response(http2, id, headers, count, NULL)) == 0;
}
