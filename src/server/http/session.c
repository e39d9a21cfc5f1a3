#include "server/http/session.h"

#include <utlist.h>

#include "server/http/routes.h"
#include "server/trace/tracer.h"

enum {
    MOST_PIPELINED = 128,
    LEAST_PROGRESS = 64 << 10, /* of a body, in each client_timeout */
    DRAINING_IDLE_MS = 100,    /* for a request that was already on its way when the server began to stop */
    DRAINING_FIRST_MS = 1000,  /* likewise, from a client that has connected and so has one to send */
    TENSOR_ALIGNMENT = 64,
    MOST_CREDIT = 16, /* a body gets this many times the room that it has filled, whatever it announced */
};

struct bd_http_session {
    bd_connection *connection;
    bd_loop *loop;
    bd_http_parser *parser; /* NULL until the first bytes */
    bd_exchange *exchanges; /* oldest first */
    size_t count, sent_count;
    bd_account account;

    bd_exchange *receiving; /* NULL between requests, and while the body of a refused one passes */
    uint64_t body_left;     /* of its Content-Length */
    size_t progress;
    bool is_chunked, is_in_request, has_had_request;
    bool is_draining, is_ending; /* the next request is the last; there is no next request */
};

static void wait_for(bd_http_session *session, bd_key timeout)
{
    bd_connection_wait(session->connection, bd_config_milliseconds(session->loop->calls.config, timeout));
}

static void wait_for_request(bd_http_session *session)
{
    if (session->is_draining)
        bd_connection_wait(session->connection,
                           session->has_had_request ? DRAINING_IDLE_MS : DRAINING_FIRST_MS);
    else
        wait_for(session, BD_KEY_IDLE_TIMEOUT);
}

static void stop_receiving(bd_http_session *session)
{
    session->is_ending = true;
    session->is_in_request = false;
    bd_connection_stop_receiving(session->connection);
    bd_connection_wait(session->connection, 0);
    bd_connection_wake(session->connection);
}

static void finish_call(bd_call *call)
{
    bd_exchange *exchange = (bd_exchange *)call;
    exchange->is_pending = false;
    if (!exchange->session) {
        bd_tracer_end(call, bd_status_http(BD_CANCELLED));
        bd_exchange_free(exchange);
        return;
    }
    bd_exchange_conclude(exchange);
    bd_tracer_end(call, exchange->code);
    bd_connection_wake(exchange->session->connection);
}

static bool begin_request(void *context)
{
    static const bd_codec codec = {bd_exchange_decode, bd_exchange_encode, finish_call,
                                   bd_exchange_find_timeout, bd_exchange_find_sequence};
    bd_http_session *session = context;
    bd_exchange *exchange = bd_exchange_new(session->loop, &codec, &session->account);
    if (!exchange) {
        stop_receiving(session);
        return false;
    }
    exchange->session = session;
    DL_APPEND(session->exchanges, exchange);
    session->count++;
    session->receiving = exchange;
    session->is_in_request = session->has_had_request = true;
    bd_connection_begin_entry(session->connection, &exchange->entry);
    wait_for(session, BD_KEY_CLIENT_TIMEOUT);
    return true;
}

/* Answers the request being received, unless that has been done, and takes no more. */
static void fail_stream(void *context, int code, const char *message)
{
    bd_http_session *session = context;
    if (session->is_in_request || begin_request(session)) {
        bd_exchange *exchange = BD_TAKE(session->receiving);
        if (exchange)
            bd_exchange_fail(exchange, code, message);
    }
    stop_receiving(session);
}

/* Refuses a body that is still on its way. The connection is kept if the rest is sure to come, and
 * cheap to skip. */
static bool refuse_body(bd_http_session *session, const bd_error *err, bool can_skip)
{
    bd_exchange_fail(BD_TAKE(session->receiving), bd_status_http(err->status), err->message);
    bd_connection_wake(session->connection);
    if (!can_skip)
        stop_receiving(session);
    return can_skip;
}

static void take_line(void *context, const bd_http_head *head)
{
    bd_route_preview(((bd_http_session *)context)->receiving, head);
}

/* A health check needs no key unless it brings a body, so that no stranger can take up memory. */
static bd_status admit(const bd_http_session *session, const bd_http_head *head, bd_error *err)
{
    bd_credential credential = bd_connection_credential(session->connection, head->authorization);
    bd_status status = bd_connection_admit(session->connection, &credential, err);
    bool has_body = head->content_length || head->is_chunked;
    session->receiving->call.request.sender.key = bd_connection_key_id(session->connection, &credential);
    session->receiving->is_keyless = status == BD_UNAUTHENTICATED;
    return status == BD_UNAUTHENTICATED && !has_body && bd_route_is_open(head) ? BD_OK : status;
}

static bool take_head(void *context, const bd_http_head *head)
{
    bd_http_session *session = context;
    bd_exchange *exchange = session->receiving;
    exchange->is_version_1_0 = head->is_version_1_0;
    exchange->json_size = head->json_size;
    bd_tracer_begin(session->loop->service->tracer, &exchange->call, &head->trace_parent);
    session->is_chunked = head->is_chunked;
    session->body_left = head->content_length;
    session->progress = 0;
    wait_for(session, BD_KEY_CLIENT_TIMEOUT);

    bd_error err;
    if (admit(session, head, &err) != BD_OK)
        return refuse_body(session, &err,
                           err.status == BD_UNAUTHENTICATED && !head->is_chunked && !head->expects_continue &&
                               head->content_length <= session->loop->calls.max_request_size);
    if (head->is_chunked || head->content_length > BD_READ_SIZE)
        bd_route_expect_model(exchange, head);
    if (head->content_length && bd_call_check_body(&exchange->call, head->content_length, &err) != BD_OK)
        return refuse_body(session, &err, err.status != BD_TOO_LARGE && !head->expects_continue);
    exchange->owes_continue = head->expects_continue;
    if (head->expects_continue)
        bd_connection_wake(session->connection);
    return true;
}

/* Finds room for `size` more bytes of a body whose length was announced. It comes in steps, so that a
 * client that stalls cannot keep others out with memory that it has only asked for. */
static bd_status extend_body(bd_exchange *exchange, size_t size, uint64_t left, bd_error *err)
{
    bd_bytes *body = &exchange->call.body;
    uint64_t wanted = body->size + left;
    while (wanted / MOST_CREDIT >= body->size + size)
        wanted /= MOST_CREDIT;
    BD_TRY(bd_call_expect_body(&exchange->call, wanted - body->size, err));
    if (exchange->json_size == BD_ALL_JSON)
        return BD_OK;

    /* Place the body so that the tensors behind its JSON are aligned, and can be used where they lie. */
    size_t shift = (0 - (uintptr_t)body->data - exchange->json_size) % TENSOR_ALIGNMENT;
    body->data = memmove(body->data + shift, body->data, body->size);
    body->capacity -= shift;
    return BD_OK;
}

static bool take_body(void *context, const char *data, size_t size)
{
    bd_http_session *session = context;
    session->progress += size;
    if (session->progress >= LEAST_PROGRESS) {
        session->progress = 0;
        wait_for(session, BD_KEY_CLIENT_TIMEOUT);
    }
    if (!session->receiving || size == 0)
        return true;

    bd_call *call = &session->receiving->call;
    bd_error err;
    if (size > bd_call_body_room(call) &&
        (session->is_chunked ? bd_call_expect_body(call, size, &err)
                             : extend_body(session->receiving, size, session->body_left, &err)) != BD_OK)
        return refuse_body(session, &err, !session->is_chunked);
    session->body_left -= session->is_chunked ? 0 : size;
    if (data != call->body.data + call->body.size)
        memcpy(call->body.data + call->body.size, data, size);
    call->body.size += size;
    session->receiving->entry.received += size;
    return true;
}

static bool has_room(const bd_http_session *session)
{
    return session->count < MOST_PIPELINED && !bd_connection_is_writing(session->connection);
}

static bool end_request(void *context, const bd_http_head *head)
{
    bd_http_session *session = context;
    bd_exchange *exchange = BD_TAKE(session->receiving);
    session->is_in_request = false;
    bd_connection_wait(session->connection, 0);
    if (exchange)
        bd_route(exchange, head);
    if (!exchange || !exchange->is_pending)
        bd_connection_wake(session->connection);
    if (!head->keeps_alive || session->is_draining)
        stop_receiving(session);
    return !session->is_ending && has_room(session);
}

static void *open_session(bd_connection *connection, void *loop)
{
    bd_http_session *session = malloc(sizeof *session);
    if (!session)
        return NULL;
    *session = (bd_http_session){connection, loop, .account.kind = BD_CONNECTION_ACCOUNT};
    wait_for_request(session);
    return session;
}

static uv_buf_t destination(void *context)
{
    const bd_http_session *session = context;
    const bd_call *call = session->receiving ? &session->receiving->call : NULL;
    if (!call || bd_call_body_room(call) < BD_READ_SIZE)
        return (uv_buf_t){0};
    return (uv_buf_t){.base = call->body.data + call->body.size, .len = bd_call_body_room(call)};
}

static size_t receive(void *context, const char *data, size_t size)
{
    static const bd_http_handler handler = {begin_request, take_line,   take_head,
                                            take_body,     end_request, fail_stream};
    bd_http_session *session = context;
    if (!session->parser && !(session->parser = bd_http_parser_new(&handler, session))) {
        bd_connection_close(session->connection);
        return size;
    }
    return session->is_in_request || has_room(session) ? bd_http_parse(session->parser, data, size) : 0;
}

static void cancel_calls(const bd_http_session *session)
{
    for (bd_exchange *exchange = session->exchanges; exchange; exchange = exchange->next)
        if (exchange->is_pending)
            bd_call_cancel(&exchange->call);
}

static void notify(void *context, bd_event event)
{
    bd_http_session *session = context;
    if (event == BD_EVENT_REFUSED) {
        fail_stream(session, 503, "the server has as many connections as max_connections allows");
    } else if (event == BD_EVENT_TIMEOUT && session->is_in_request) {
        fail_stream(session, 408, "the request did not arrive within client_timeout");
    } else if (event == BD_EVENT_TIMEOUT && bd_connection_is_behind(session->connection)) {
        bd_connection_finish(session->connection);
    } else if (event == BD_EVENT_TIMEOUT) {
        bd_connection_close(session->connection);
    } else if (event == BD_EVENT_HANGUP) {
        cancel_calls(session);
        if (session->is_in_request)
            fail_stream(session, 400, "the connection was closed in the middle of the request");
        stop_receiving(session);
    } else {
        session->is_draining = true;
        if (!session->is_in_request && session->exchanges)
            stop_receiving(session);
        else if (!session->is_in_request)
            wait_for_request(session);
    }
}

static void free_sent(bd_http_session *session)
{
    for (; session->sent_count && session->exchanges; session->sent_count--, session->count--) {
        bd_exchange *exchange = session->exchanges;
        DL_DELETE(session->exchanges, exchange);
        exchange->entry.sent = exchange->is_head ? 0 : exchange->call.reply.size;
        bd_connection_end_entry(session->connection, &exchange->entry, "http", exchange->code);
        bd_exchange_free(exchange);
    }
}

static void send_replies(bd_http_session *session)
{
    static const char go_on[] = "HTTP/1.1 100 Continue\r\n\r\n";
    uv_buf_t parts[2 * MOST_PIPELINED + 3];
    unsigned count = 0;
    bd_exchange *exchange = session->exchanges;
    for (; exchange && exchange->code; exchange = exchange->next, session->sent_count++) {
        if (!bd_exchange_write_head(exchange, session->is_ending && !exchange->next)) {
            bd_connection_close(session->connection);
            return;
        }
        parts[count++] = (uv_buf_t){.base = exchange->head.data, .len = exchange->head.size};
        if (!exchange->is_head)
            parts[count++] = (uv_buf_t){.base = exchange->call.reply.data, .len = exchange->call.reply.size};
    }
    if (exchange && exchange == session->receiving && exchange->owes_continue) {
        exchange->owes_continue = false;
        parts[count++] = (uv_buf_t){.base = (char *)go_on, .len = sizeof go_on - 1};
    }
    if (count)
        bd_connection_write(session->connection, parts, count);
}

static void flush(void *context)
{
    bd_http_session *session = context;
    if (bd_connection_is_writing(session->connection))
        return;
    free_sent(session);
    send_replies(session);
    if (bd_connection_is_writing(session->connection))
        return;
    free_sent(session);

    if (session->is_ending && !session->exchanges)
        bd_connection_finish(session->connection);
    else if (!session->is_in_request && !session->exchanges)
        wait_for_request(session);
    if (has_room(session))
        bd_connection_resume(session->connection);
}

static void close_session(void *context)
{
    bd_http_session *session = context;
    cancel_calls(session);
    for (bd_exchange *exchange = session->exchanges, *next; exchange; exchange = next) {
        next = exchange->next;
        exchange->session = NULL;
        bd_connection_end_entry(session->connection, &exchange->entry, "http", bd_status_http(BD_CANCELLED));
        if (!exchange->is_pending)
            bd_exchange_free(exchange);
    }
    bd_account_close(&session->account, session->loop->calls.budget);
    bd_http_parser_free(session->parser);
    free(session);
}

const bd_protocol bd_http_protocol = {open_session, destination, receive, notify, flush, close_session};
