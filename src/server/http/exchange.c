#include "server/http/exchange.h"

#include "base/log.h"
#include "serving/format/json_writer.h"
#include "serving/infer/tensor_shared.h"

enum {
    LONG_TEXT = 4096
};

bd_exchange *bd_exchange_new(bd_loop *loop, const bd_codec *codec, bd_account *account)
{
    nd_buffer *memory;
    bd_error err;
    if (nd_buffer_new(sizeof(bd_exchange), &memory, &err) != BD_OK)
        return NULL;
    bd_exchange *exchange = memset(nd_buffer_data(memory), 0, sizeof *exchange);
    bd_call_init(&exchange->call, &loop->calls, codec, account, account);
    exchange->memory = memory;
    return exchange;
}

void bd_exchange_free(bd_exchange *exchange)
{
    bd_call_release(&exchange->call);
    bd_bytes_release(&exchange->head);
    nd_buffer_release(exchange->memory);
}

bd_status bd_exchange_decode(bd_call *call, bd_error *err)
{
    bd_exchange *exchange = (bd_exchange *)call;
    if (!exchange->encoding)
        return bd_rest_read_request(&call->infer, &call->body, exchange->json_size, err);
    exchange->encoding = BD_IDENTITY;
    BD_AUTO_BYTES body = {0};
    BD_TRY(bd_inflate(&call->memory, bd_view(&call->body), call->calls->max_request_size, &body, err));
    return bd_rest_read_request(&call->infer, &body, exchange->json_size, err);
}

uint64_t bd_exchange_find_timeout(bd_call *call)
{
    const bd_exchange *exchange = (bd_exchange *)call;
    return exchange->encoding ? 0 : bd_rest_find_timeout(&call->body, exchange->json_size);
}

bd_status bd_exchange_find_sequence(bd_call *call, bd_error *err)
{
    bd_exchange *exchange = (bd_exchange *)call;
    if (exchange->encoding) {
        exchange->encoding = BD_IDENTITY;
        BD_AUTO_BYTES compressed = call->body;
        call->body = (bd_bytes){0};
        BD_TRY(
            bd_inflate(&call->memory, bd_view(&compressed), call->calls->max_request_size, &call->body, err));
    }
    bd_rest_find_sequence(&call->body, exchange->json_size, &call->infer.sequence);
    return BD_OK;
}

/* Libraries accept compression by default, and raw floats or short text gain nothing. */
static bool is_worth_compressing(const bd_exchange *exchange)
{
    return exchange->requires_encoding ||
           (exchange->json_size == BD_ALL_JSON && exchange->call.reply.size >= LONG_TEXT);
}

bd_status bd_exchange_encode(bd_call *call, bd_error *err)
{
    bd_exchange *exchange = (bd_exchange *)call;
    BD_TRY(bd_shared_deliver(&call->infer, err));
    BD_TRY(bd_rest_write_reply(&call->infer, call->version->name, call->version->number, &call->reply,
                               &exchange->json_size, err));
    if (!exchange->accepted || !is_worth_compressing(exchange))
        return BD_OK;
    BD_AUTO_BYTES plain = call->reply;
    call->reply = (bd_bytes){0};
    exchange->encoding = exchange->accepted;
    return bd_deflate(bd_view(&plain), exchange->encoding, &call->reply, err);
}

static void write_openai_details(bd_exchange *exchange, int code)
{
    const char *type = code == 401 ? "authentication" : code < 500 ? "invalid_request" : "server";
    const char *name = code == 401                          ? "\"invalid_api_key\""
                       : code == 404 && exchange->has_route ? "\"model_not_found\""
                                                            : "null";
    bd_bytes_format(&exchange->call.reply, ",\"type\":\"%s_error\",\"param\":null,\"code\":%s}", type, name);
}

static void write_error(bd_exchange *exchange, int code, const char *message)
{
    bd_bytes *out = &exchange->call.reply;
    bd_error_shape shape = exchange->error_shape;
    bd_bytes_text(out, shape == BD_ERROR_OPENAI   ? "{\"error\":{\"message\":"
                       : shape == BD_ERROR_COHERE ? "{\"message\":"
                                                  : "{\"error\":");
    bd_json_write_string(out, bd_string(message));
    if (shape == BD_ERROR_OPENAI)
        write_openai_details(exchange, code);
    if (shape == BD_ERROR_TEI)
        bd_bytes_format(out, ",\"error_type\":\"%s\"",
                        code < 500    ? "Validation"
                        : code == 503 ? "Overloaded"
                                      : "Backend");
    bd_bytes_text(out, "}");
}

void bd_exchange_fail(bd_exchange *exchange, int code, const char *message)
{
    bd_log(code == 500 ? BD_LOG_ERROR : BD_LOG_DEBUG, "answered %d: %s", code, message);
    bd_call_clear(&exchange->call);
    write_error(exchange, code, message);
    exchange->json_size = BD_ALL_JSON;
    exchange->encoding = BD_IDENTITY;
    exchange->content_type = NULL;
    exchange->code = code;
}

void bd_exchange_conclude(bd_exchange *exchange)
{
    const bd_call *call = &exchange->call;
    const bd_error *outcome = &call->request.error;
    if (call->version)
        bd_access_entry_note(&exchange->entry, &exchange->entry.model, bd_string(call->version->name));
    exchange->code = bd_status_http(outcome->status);
    /* As in Text Embeddings Inference, for a body that was understood and does not suit its model. A bad
     * image was not understood. */
    if (outcome->status == BD_INVALID && call->version && exchange->error_shape == BD_ERROR_TEI &&
        !call->version->servables[BD_TASK_IMAGE])
        exchange->code = 422;
    if (outcome->status != BD_OK && !(exchange->keeps_reply && call->reply.size))
        bd_exchange_fail(exchange, exchange->code, outcome->message);
}

static const char *reason_phrase(int code)
{
    static const struct {
        int code;
        const char *phrase;
    } phrases[] = {
        {400, "Bad Request"},
        {401, "Unauthorized"},
        {403, "Forbidden"},
        {404, "Not Found"},
        {405, "Method Not Allowed"},
        {408, "Request Timeout"},
        {413, "Content Too Large"},
        {414, "URI Too Long"},
        {417, "Expectation Failed"},
        {422, "Unprocessable Content"},
        {431, "Request Header Fields Too Large"},
        {499, "Client Closed Request"},
        {501, "Not Implemented"},
        {503, "Service Unavailable"},
        {505, "HTTP Version Not Supported"},
    };
    for (size_t i = 0; i < BD_COUNT(phrases); i++)
        if (phrases[i].code == code)
            return phrases[i].phrase;
    return "Internal Server Error";
}

bool bd_exchange_write_head(bd_exchange *exchange, bool is_last)
{
    bd_bytes *head = &exchange->head;
    *head = BD_BYTES_IN(exchange->head_room);
    if (exchange->code == 200)
        bd_bytes_text(head, "HTTP/1.1 200 OK");
    else
        bd_bytes_format(head, "HTTP/1.1 %d %s", exchange->code, reason_phrase(exchange->code));
    if (exchange->json_size == BD_ALL_JSON) {
        bd_bytes_text(head, "\r\nContent-Type: ");
        bd_bytes_text(head, exchange->content_type ? exchange->content_type : "application/json");
    } else {
        bd_bytes_text(head,
                      "\r\nContent-Type: application/octet-stream\r\nInference-Header-Content-Length: ");
        bd_bytes_unsigned(head, exchange->json_size);
    }
    bd_bytes_text(head, "\r\nContent-Length: ");
    bd_bytes_unsigned(head, exchange->call.reply.size);
    if (exchange->encoding)
        bd_bytes_text(head, exchange->encoding == BD_GZIP ? "\r\nContent-Encoding: gzip"
                                                          : "\r\nContent-Encoding: deflate");
    if (exchange->code == 401)
        bd_bytes_text(head, "\r\nWWW-Authenticate: Bearer realm=\"batchd\"");
    if (exchange->code == 503)
        bd_bytes_text(head, "\r\nRetry-After: 1");
    if (exchange->code == 405)
        bd_bytes_format(head, "\r\nAllow: %s", exchange->allow);
    if (is_last)
        bd_bytes_text(head, "\r\nConnection: close");
    else if (exchange->is_version_1_0)
        bd_bytes_text(head, "\r\nConnection: keep-alive");
    bd_bytes_text(head, "\r\n\r\n");
    return !head->has_failed && !exchange->call.reply.has_failed;
}
