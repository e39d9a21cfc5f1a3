#include "server/grpc/exchange.h"

#include <arpa/inet.h>

#include "base/log.h"
#include "server/grpc/tensors.h"
#include "server/trace/tracer.h"
#include "serving/infer/tensor_shared.h"

enum {
    LEAST_COMPRESSED = 1024
};

bd_bytes *bd_grpc_exchange_begin_reply(bd_grpc_exchange *exchange)
{
    bd_bytes_add(&exchange->call.reply, (char[BD_GRPC_PREFIX_SIZE]){0}, BD_GRPC_PREFIX_SIZE);
    return &exchange->call.reply;
}

static bd_status end_reply(bd_bytes *reply, bool is_compressed, bd_error *err)
{
    if (reply->has_failed)
        return bd_no_memory(err);
    if (reply->size > INT32_MAX)
        return bd_fail(err, BD_TOO_LARGE, "the reply is too large: protobuf allows less than 2 GiB");
    reply->data[0] = (char)is_compressed;
    memcpy(reply->data + 1, &(uint32_t){htonl((uint32_t)(reply->size - BD_GRPC_PREFIX_SIZE))},
           sizeof(uint32_t));
    return BD_OK;
}

static bd_status decode(bd_call *call, bd_error *err)
{
    bd_message *request = &((bd_grpc_exchange *)call)->request;
    bd_status status = bd_grpc_read_request(&call->infer, (Inference__InferRequest *)request->root, err);
    bd_message_release(request);
    return status;
}

static uint64_t find_timeout(bd_call *call)
{
    return bd_grpc_find_timeout((Inference__InferRequest *)((bd_grpc_exchange *)call)->request.root);
}

static bd_status find_sequence(bd_call *call, bd_error *err)
{
    return bd_grpc_find_sequence((Inference__InferRequest *)((bd_grpc_exchange *)call)->request.root,
                                 &call->infer.sequence, err);
}

static bd_status encode(bd_call *call, bd_error *err)
{
    bd_grpc_exchange *exchange = (bd_grpc_exchange *)call;
    BD_TRY(bd_shared_deliver(&call->infer, err));
    bd_bytes *reply = bd_grpc_exchange_begin_reply(exchange);
    bd_grpc_write_reply(&call->infer, call->version->name, call->version->number,
                        exchange->method->is_streamed, reply);
    if (exchange->reply_encoding == BD_IDENTITY || reply->size < LEAST_COMPRESSED || reply->has_failed)
        return end_reply(reply, false, err);

    BD_AUTO_BYTES plain = *reply;
    *reply = (bd_bytes){0};
    BD_TRY(bd_deflate((nd_string){plain.data + BD_GRPC_PREFIX_SIZE, plain.size - BD_GRPC_PREFIX_SIZE},
                      exchange->reply_encoding, bd_grpc_exchange_begin_reply(exchange), err));
    return end_reply(reply, true, err);
}

static void free_exchange(bd_grpc_exchange *exchange)
{
    bd_call_release(&exchange->call);
    bd_message_release(&exchange->request);
    bd_bytes_release(&exchange->id);
    nd_buffer_release(exchange->memory);
}

static void answer(bd_grpc_exchange *exchange, bd_status status)
{
    bd_call_leave_line(&exchange->call);
    bd_error *outcome = &exchange->call.request.error;
    bd_bytes *reply = &exchange->call.reply;
    if (status == BD_OK && !exchange->call.version) /* an infer call has framed its own */
        status = end_reply(reply->size ? reply : bd_grpc_exchange_begin_reply(exchange), false, outcome);
    if (status != BD_OK)
        bd_call_clear(&exchange->call);
    if (status != BD_OK && exchange->method->is_streamed) {
        bd_grpc_write_failure(outcome->message, bd_view(&exchange->id),
                              bd_grpc_exchange_begin_reply(exchange));
        status = end_reply(reply, false, outcome);
    }
    outcome->status = status;
    exchange->stage = BD_GRPC_ANSWERED;
    bd_message_release(&exchange->request);
    bd_bytes_release(&exchange->id);
    bd_call_hold_reply(&exchange->call);
}

static void finish(bd_call *call)
{
    bd_grpc_exchange *exchange = (bd_grpc_exchange *)call;
    const bd_error *outcome = &call->request.error;
    bd_tracer_end(call, 0);
    if (!exchange->answered) {
        free_exchange(exchange);
        return;
    }
    if (outcome->status != BD_OK)
        bd_log(bd_status_http(outcome->status) == 500 ? BD_LOG_ERROR : BD_LOG_DEBUG, "%s failed: %s",
               exchange->method->path, outcome->message);
    answer(exchange, outcome->status);
    exchange->answered(exchange->owner);
}

bd_grpc_exchange *bd_grpc_exchange_new(bd_loop *loop, bd_account *account, const bd_grpc_method *method,
                                       void (*answered)(void *owner), void *owner)
{
    static const bd_codec codec = {decode, encode, finish, find_timeout, find_sequence};
    nd_buffer *memory;
    bd_error err;
    if (nd_buffer_new(sizeof(bd_grpc_exchange), &memory, &err) != BD_OK)
        return NULL;
    bd_grpc_exchange *exchange = nd_buffer_data(memory);
    *exchange = (bd_grpc_exchange){.method = method, .answered = answered, .owner = owner, .memory = memory};
    bd_call_init(&exchange->call, &loop->calls, &codec, account, owner);
    return exchange;
}

void bd_grpc_exchange_abandon(bd_grpc_exchange *exchange)
{
    exchange->answered = NULL;
    if (exchange->stage == BD_GRPC_UNPACKING || exchange->stage == BD_GRPC_CALLING)
        bd_call_cancel(&exchange->call);
    else
        free_exchange(exchange);
}

void bd_grpc_exchange_fail(bd_grpc_exchange *exchange, const bd_error *err)
{
    exchange->call.request.error = *err;
    answer(exchange, err->status);
}

bd_call *bd_grpc_exchange_await(bd_grpc_exchange *exchange)
{
    exchange->stage = BD_GRPC_CALLING;
    return &exchange->call;
}

static bd_status inflate_body(bd_grpc_exchange *exchange, bd_error *err)
{
    bd_call *call = &exchange->call;
    size_t limit = exchange->is_keyless ? BD_GRPC_KEYLESS_SIZE : call->calls->max_request_size;
    BD_AUTO_BYTES compressed = call->body;
    call->body = (bd_bytes){0};
    bd_status status = bd_inflate(&call->memory, bd_view(&compressed), limit, &call->body, err);
    call->body_bytes = call->memory.bytes; /* both forms, and so far nothing else */
    if (status == BD_TOO_LARGE && exchange->is_keyless)
        return bd_fail(err, BD_UNAUTHENTICATED, "a health check of more than %zu bytes needs a key", limit);
    return status;
}

/* The model is named inside the message, so this step comes before the call begins. */
static bd_status unpack(bd_call *call, bd_error *err)
{
    bd_grpc_exchange *exchange = (bd_grpc_exchange *)call;
    bd_status status = exchange->encoding == BD_IDENTITY ? BD_OK : inflate_body(exchange, err);
    exchange->request_size = call->body.size;
    if (status == BD_OK)
        status = bd_message_read(&exchange->request, exchange->method->request, bd_view(&call->body),
                                 &call->memory, err);
    bd_call_drop_body(call);
    return status;
}

static void run_method(bd_call *call)
{
    bd_grpc_exchange *exchange = (bd_grpc_exchange *)call;
    if (!exchange->answered) {
        free_exchange(exchange);
        return;
    }
    bd_error *err = &call->request.error;
    bd_status status = err->status == BD_OK ? exchange->method->run(exchange, err) : err->status;
    if (exchange->stage == BD_GRPC_CALLING)
        return;
    answer(exchange, status);
    exchange->answered(exchange->owner);
}

void bd_grpc_exchange_start(bd_grpc_exchange *exchange)
{
    bool is_heavy = exchange->encoding != BD_IDENTITY || exchange->call.body.size > BD_GRPC_LIGHT_SIZE;
    exchange->stage = BD_GRPC_UNPACKING;
    if (exchange->method->is_streamed)
        bd_call_join_line(&exchange->call);
    bd_call_step(&exchange->call, unpack, is_heavy, run_method);
}
