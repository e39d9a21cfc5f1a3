#include "server/service/call.h"

#include <inttypes.h>

#include "base/clock.h"

enum {
    BODY_SLACK = 64,                  /* lets a protocol move the start of a body, to align what lies in it */
    CALL_BYTES = 2 * sizeof(bd_call), /* with what a protocol keeps beside it */
};

void bd_call_init(bd_call *call, bd_service *service, const bd_codec *codec, bd_account *connection)
{
    call->service = service;
    call->codec = codec;
    call->memory.budget = &service->budget;
    bd_reservation_join(&call->memory, connection);
}

void bd_call_expect_model(bd_call *call, nd_string model, nd_string version)
{
    bd_version *found;
    bd_error ignored;
    if (bd_repository_find(&call->service->repository, model, version, &found, &ignored) == BD_OK)
        bd_reservation_join(&call->memory, bd_queue_account(found->queue));
}

static bd_status check_body_size(const bd_call *call, uint64_t more, bd_error *err)
{
    uint64_t limit = bd_config_number(call->service->config, BD_KEY_MAX_REQUEST_SIZE),
             memory = call->service->budget.usage.limit;
    uint64_t most = BD_MIN(limit, memory); /* which a reload may have lowered below what has arrived */
    if (call->body.size <= most && more <= most - call->body.size)
        return BD_OK;
    return bd_fail(err, BD_TOO_LARGE, "the request's body is too large: %s allows %" PRIu64 " bytes",
                   limit <= memory ? "max_request_size" : "max_memory", most);
}

bd_status bd_call_check_body(bd_call *call, uint64_t size, bd_error *err)
{
    BD_TRY(check_body_size(call, size, err));
    return bd_reservation_check(&call->memory, size, err);
}

bd_status bd_call_expect_body(bd_call *call, uint64_t more, bd_error *err)
{
    BD_TRY(check_body_size(call, more, err));
    size_t lacking = more - BD_MIN(more, bd_call_body_room(call));
    BD_TRY(bd_reservation_grow(&call->memory, lacking, err));
    call->body_bytes += lacking;
    return bd_bytes_room(&call->body, more + BODY_SLACK) ? BD_OK : bd_no_memory(err);
}

bd_status bd_call_keep(bd_call *call, size_t bytes, bd_error *err)
{
    if (bytes <= sizeof(bd_call))
        return BD_OK;
    BD_TRY(bd_reservation_grow(&call->memory, bytes, err));
    call->kept_bytes += bytes;
    return BD_OK;
}

void bd_call_hold_reply(bd_call *call)
{
    call->body_bytes = 0;
    bd_reservation_leave_model(&call->memory, CALL_BYTES + nd_buffer_footprint(call->reply.buffer));
}

void bd_call_drop_body(bd_call *call)
{
    bd_bytes_release(&call->body);
    bd_reservation_shrink(&call->memory, call->body_bytes);
    call->body_bytes = 0;
}

/* The thread that ran a call encodes its reply, so a large one never costs the loop anything. */
static bd_status encode(bd_request *request, bd_error *err)
{
    bd_call *call = request->context;
    bd_status status = bd_contract_present(&call->version->contract, &call->infer, err);
    if (status == BD_OK)
        status = call->codec->encode(call, err);
    if (status != BD_OK)
        bd_bytes_release(&call->reply);
    return status;
}

void bd_call_begin(bd_call *call)
{
    call->service->call_count++;
    call->version = NULL;
    call->arrival_ns = bd_now_ns();
}

void bd_call_hand_back(bd_call *call)
{
    _Atomic(bd_call *) *answered = &call->service->answered;
    call->next = atomic_load_explicit(answered, memory_order_relaxed);
    while (!atomic_compare_exchange_weak(answered, &call->next, call))
        continue;
}

static void conclude(bd_request *request)
{
    bd_call *call = request->context;
    bd_bytes_release(&call->body);
    bd_infer_release(&call->infer);
    bd_call_hold_reply(call);
    bd_call_hand_back(call);
}

static bd_status decode(bd_call *call, bd_error *err)
{
    const bd_version *version = call->version;
    BD_TRY(bd_infer_init(&call->infer, &version->contract.signature, &call->memory, err));
    bd_status status = call->codec->decode(call, err);
    bd_bytes_release(&call->body); /* giving a large one back to the system takes time too */
    BD_TRY(status);
    BD_TRY(bd_version_admit(version, &call->infer, err));
    BD_TRY(bd_request_prepare(&call->request, version->model, &call->infer, err));
    bd_reservation_set(&call->memory, CALL_BYTES + call->kept_bytes + bd_infer_footprint(&call->infer));
    return BD_OK;
}

/* Takes the outcome of decoding. */
static void submit(bd_call *call, bd_status status)
{
    bd_request *request = &call->request;
    if (call->is_cancelled)
        status = bd_fail(&request->error, BD_CANCELLED, "the client closed the connection");
    if (status == BD_OK)
        status = bd_queue_submit(call->version->queue, request, call->arrival_ns, &request->error);
    else
        bd_queue_count_refusal(call->version->queue, status);
    call->is_queued = status == BD_OK;
    if (status != BD_OK)
        conclude(request);
}

static void decode_elsewhere(uv_work_t *work)
{
    bd_call *call = work->data;
    call->request.error.status = decode(call, &call->request.error);
}

static void submit_decoded(uv_work_t *work, BD_UNUSED int result)
{
    bd_call *call = work->data;
    work->data = NULL;
    call->version->decoding--;
    submit(call, call->request.error.status);
}

/* libuv's threads decode, and not the workers: behind a long batch a deadline would go unseen. */
static bd_status start_decoding(bd_call *call, bd_error *err)
{
    bd_version *version = call->version;
    bd_stats stats;
    bd_queue_stats(version->queue, &stats);
    if (stats.waiting + version->decoding >= version->queueing.policy.queue_limit)
        return bd_fail(err, BD_OVERLOADED,
                       "Exceeds maximum queue size: the queue is full at queue_limit = %zu",
                       version->queueing.policy.queue_limit);
    version->decoding++;
    call->work.data = call;
    uv_queue_work(call->service->loop, &call->work, decode_elsewhere, submit_decoded);
    return BD_OK;
}

void bd_call_infer(bd_call *call, nd_string model, nd_string version, bool is_heavy)
{
    bd_error *err = &call->request.error;
    bd_call_begin(call);
    call->request.memory = &call->memory;
    call->request.write_reply = encode;
    call->request.done = conclude;
    call->request.context = call;
    if (bd_repository_find(&call->service->repository, model, version, &call->version, err) != BD_OK) {
        conclude(&call->request);
        return;
    }
    bd_version_ref(call->version);
    bd_reservation_join(&call->memory, bd_queue_account(call->version->queue));
    if (bd_reservation_grow(&call->memory, CALL_BYTES, err) != BD_OK)
        submit(call, err->status);
    else if (!is_heavy)
        submit(call, decode(call, err));
    else if (start_decoding(call, err) != BD_OK)
        submit(call, err->status);
}

static void end_control(void *context, const bd_error *outcome)
{
    bd_call *call = context;
    call->request.error = *outcome;
    bd_call_hand_back(call);
}

/* False if the call has ended already. */
static bool begin_control(bd_call *call)
{
    bd_call_begin(call);
    if (bd_service_check_control(call->service, &call->request.error) == BD_OK)
        return true;
    bd_call_hand_back(call);
    return false;
}

void bd_call_load(bd_call *call, nd_string model, nd_string config)
{
    if (begin_control(call))
        bd_loader_load(call->service->loader, model, config, end_control, call);
}

void bd_call_unload(bd_call *call, nd_string model)
{
    if (begin_control(call))
        bd_loader_unload(call->service->loader, model, end_control, call);
}

void bd_call_cancel(bd_call *call)
{
    if (call->is_cancelled)
        return;
    call->is_cancelled = true;
    if (call->cancel)
        call->cancel(call);
    if (call->is_queued)
        bd_queue_cancel(call->version->queue, &call->request);
    else if (call->work.data)
        uv_cancel((uv_req_t *)&call->work);
}

void bd_call_clear(bd_call *call)
{
    bd_bytes_release(&call->body);
    bd_bytes_release(&call->reply);
    bd_call_hold_reply(call);
}

void bd_call_release(bd_call *call)
{
    bd_bytes_release(&call->body);
    bd_bytes_release(&call->reply);
    bd_reservation_release(&call->memory);
}

/* False if no call was resumed. */
static bool settle_answered(bd_service *service)
{
    bool has_resumed = false;
    bd_call *oldest = NULL;
    for (bd_call *call = atomic_exchange(&service->answered, NULL), *next; call; call = next) {
        next = call->next;
        call->next = oldest;
        oldest = call;
    }
    for (bd_call *call = oldest, *next; call; call = next) {
        next = call->next;
        if (call->resume) {
            BD_TAKE(call->resume)(call);
            has_resumed = true;
            continue;
        }
        call->is_queued = false;
        service->call_count--;
        bd_version *version = call->version;
        call->codec->finish(call);
        bd_version_unref(version);
    }
    return has_resumed;
}

void bd_calls_settle(bd_service *service)
{
    bd_scheduler_flush(service->scheduler);
    while (settle_answered(service))
        continue;
    bd_sweeper_watch(&service->sweeper);
}
