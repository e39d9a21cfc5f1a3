/* What an HTTP/1.1 client sends. Replies must be well framed, and the same wherever the input was cut.
 * Aims at: src/server/codec/text
 * Aims at: src/server/http src/server/net/connection.c src/server/net/reading.c src/serving/call/call.c */
#include "conversation.h"

#define STATUS_LINE "HTTP/1.1 "

static long header_number(nd_string head, const char *name, long otherwise)
{
    const char *found = memmem(head.bytes, head.size, name, strlen(name));
    return found ? strtol(found + strlen(name), NULL, 10) : otherwise;
}

/* Reads one reply, and adds the part of it that must not vary. False if it may depend on time. */
static bool take_reply(nd_string *rest, bool may_lack_body, bd_bytes *summary)
{
    const char *blank = memmem(rest->bytes, rest->size, "\r\n\r\n", 4);
    require(blank && bd_has_prefix(*rest, STATUS_LINE), "%.*s", SHOW(*rest));
    nd_string head = {rest->bytes, (size_t)(blank + 4 - rest->bytes)};
    *rest = fuzz_after(*rest, head.size);
    long code = header_number(head, STATUS_LINE, 0), size = header_number(head, "\nContent-Length: ", -1);
    if (code == 100)
        return true;
    require(code >= 200 && code != 500 && size >= 0, "%.*s", SHOW(head));
    bd_bytes_signed(summary, code);
    if (may_lack_body && (rest->size == 0 || bd_has_prefix(*rest, STATUS_LINE)))
        return code != 503;

    require((size_t)size <= rest->size, "%.*s", SHOW(head));
    nd_string body = {rest->bytes, (size_t)size};
    nd_string json = {rest->bytes, (size_t)header_number(head, "\nInference-Header-Content-Length: ", size)};
    *rest = fuzz_after(*rest, body.size);
    require(code == 200 || bd_has_prefix(body, "{\"error\":") || bd_has_prefix(body, "{\"message\":"), "%.*s",
            SHOW(body));
    bool is_text = fuzz_contains(head, "Type: text/");
    if (size && !is_text && !fuzz_contains(head, "Content-Encoding"))
        require(json.size <= body.size && fuzz_is_json(json), "%.*s", SHOW(body));
    bool has_times = fuzz_contains(body, "\"model_stats\"") || fuzz_contains(body, "\"invocations\"") ||
                     fuzz_contains(body, "\"total_duration\"") || fuzz_contains(body, "\"api_version\"");
    if (!is_text && !has_times)
        bd_bytes_add(summary, body.bytes, body.size);
    return code != 503;
}

static bool summarize(nd_string input, nd_string replies, bd_bytes *summary)
{
    bool is_steady = true;
    while (replies.size)
        is_steady &= take_reply(&replies, fuzz_contains(input, "HEAD"), summary);
    return is_steady;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    nd_string input = {(const char *)data, size};
    if (bd_has_prefix(input, "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"))
        return 0;
    BD_AUTO_BYTES whole = {0};
    BD_AUTO_BYTES split = {0};
    BD_AUTO_BYTES expected = {0};
    BD_AUTO_BYTES got = {0};
    fuzz_converse(input, &whole, &split);
    bool is_steady = summarize(input, fuzz_view(&whole), &expected);
    is_steady &= summarize(input, fuzz_view(&split), &got);
    require(!is_steady || fuzz_equal(fuzz_view(&expected), fuzz_view(&got)), "whole:\n%.*s\nsplit:\n%.*s",
            SHOW(fuzz_view(&whole)), SHOW(fuzz_view(&split)));
    return 0;
}
