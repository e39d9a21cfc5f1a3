#include "serving/call/call.h"

#include <inttypes.h>
#include <utlist.h>

#include "serving/call/waiting.h"

enum {
    BODY_SLACK = 64,                  /* lets a protocol move the start of a body, to align what lies in it */
    CALL_BYTES = 2 * sizeof(bd_call), /* with what a protocol keeps beside it */
    MOST_OWED = 32,
    LARGE_BYTES = 128 << 10, /* a call that holds more can take milliseconds to read, tokenize or write */
};

/* The loops that this thread has yet to wake. A loop that was woken for a batch's first call would send the
 * replies one by one. */
static _Thread_local struct {
    bd_calls *loops[MOST_OWED];
    size_t count;
} owed;

/* `own` is the caller's loop, or NULL. */
static void wake_others(const bd_calls *own)
{
    while (owed.count) {
        const bd_calls *calls = owed.loops[--owed.count];
        if (calls != own)
            uv_async_send(calls->wake);
    }
}

void bd_calls_wake(void)
{
    wake_others(NULL);
}

static void owe_wake(bd_calls *calls)
{
    for (size_t i = 0; i < owed.count; i++)
        if (owed.loops[i] == calls)
            return;
    if (owed.count == MOST_OWED)
        bd_calls_wake();
    owed.loops[owed.count++] = calls;
}

void bd_call_init(bd_call *call, bd_calls *calls, const bd_codec *codec, bd_account *connection,
                  const void *sequence)
{
    call->calls = calls;
    call->codec = codec;
    call->memory.budget = calls->budget;
    call->memory.sequence = sequence;
    call->request.sender.connection = (uintptr_t)connection;
    bd_reservation_join(&call->memory, connection);
}

void bd_call_init_step(bd_call *call, bd_call *parent, const bd_codec *codec)
{
    call->calls = parent->calls;
    call->codec = codec;
    call->parent = parent;
    call->memory.budget = parent->memory.budget;
    call->memory.sequence = call; /* it waits in no other call's line */
    call->request.sender = parent->request.sender;
}

void bd_call_expect_model(bd_call *call, nd_string model, nd_string version)
{
    bd_version *found;
    bd_error ignored;
    if (bd_repository_find(call->calls->repository, model, version, &found, &ignored) == BD_OK)
        bd_reservation_join(&call->memory, bd_queue_account(bd_version_infer(found)->queue));
}

static bd_status check_body_size(const bd_call *call, uint64_t more, bd_error *err)
{
    uint64_t limit = call->calls->max_request_size, memory = call->calls->budget->usage.limit;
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

void bd_call_begin(bd_call *call)
{
    call->calls->count++;
    call->arrival_ns = bd_now_ns();
}

void bd_call_mark_run(bd_call *call, bd_run_summary run)
{
    bd_call_trace *trace = &call->trace;
    trace->marks[BD_MARK_DEQUEUED] = trace->marks[BD_MARK_RUNNING] = run.start_ns;
    trace->marks[BD_MARK_RAN] = run.end_ns;
    trace->paused_ns = run.paused_ns;
    trace->batch_members = run.members;
}

void bd_call_submit(bd_call *call, bd_task task)
{
    if (!call->trace.marks[BD_MARK_DECODING])
        bd_call_mark(call, BD_MARK_DECODING);
    call->servable = call->version->servables[task];
    if (!call->servable->keeps_order)
        bd_call_leave_line(call);
    if (!call->parent)
        bd_reservation_join(&call->memory, bd_queue_account(call->servable->queue));
    if (task == BD_TASK_INFER && !call->parent &&
        bd_reservation_grow(&call->memory, CALL_BYTES, &call->request.error) != BD_OK)
        bd_call_refuse(call);
    else
        call->servable->kind->submit(call);
}

void bd_call_find_model(bd_call *call, nd_string model, nd_string version)
{
    const bd_repository *repository = call->calls->repository;
    bd_error *err = &call->request.error;
    bool looks = err->status == BD_OK; /* otherwise its wait has failed */
    if (looks && bd_repository_find(repository, model, version, &call->version, err) == BD_OK) {
        bd_version_ref(call->version);
        bd_call_submit(call, BD_TASK_INFER);
        return;
    }
    const bd_entry *awaited = looks ? bd_repository_awaited(repository, model) : NULL;
    if (awaited)
        bd_call_await_infer(call, awaited, version, bd_call_find_model);
    else
        bd_call_end(call);
}

void bd_call_infer(bd_call *call, nd_string model, nd_string version, bool is_heavy)
{
    bd_call_begin(call);
    call->is_heavy = is_heavy;
    call->trace.operation = "infer";
    call->request.error.status = BD_OK;
    bd_call_join_line(call);
    if (!call->calls->divert || !call->calls->divert(call, model, version))
        bd_call_find_model(call, model, version);
}

bd_status bd_call_decode(bd_call *call, bd_error *err)
{
    BD_TRY(bd_infer_init(&call->infer, call->servable->signature, &call->memory, err));
    call->infer.regions = bd_call_region_scope(call);
    bd_status status = call->codec->decode(call, err);
    bd_bytes_release(&call->body); /* giving a large one back to the system takes time too */
    bd_call_mark(call, BD_MARK_DECODED);
    return status;
}

void bd_call_hold_inputs(bd_call *call)
{
    if (!call->parent) /* a step's are its ensemble's */
        bd_reservation_set(&call->memory, CALL_BYTES + call->kept_bytes + bd_infer_footprint(&call->infer));
}

static void run_step(uv_work_t *work)
{
    bd_call *call = work->data;
    call->request.error.status = call->work(call, &call->request.error);
    bd_calls_wake();
}

static void end_step(uv_work_t *work, int result);

static void queue_step(bd_call *call)
{
    call->uv_work.data = call;
    call->calls->work_count++;
    call->calls->large_places -= call->is_large;
    uv_queue_work(call->calls->uv, &call->uv_work, run_step, end_step);
}

static bd_call *stop_waiting(bd_call *call)
{
    DL_DELETE(call->calls->large_waiting, call);
    call->prev = NULL;
    return call;
}

static uint64_t caller_of(const bd_call *call)
{
    return bd_sender_caller(call->request.sender);
}

/* Callers take turns: the other waiting calls of this one's caller go behind everybody else's. */
static bd_call *take_next_large(bd_calls *calls)
{
    bd_call *taken = stop_waiting(calls->large_waiting), *same = NULL;
    for (bd_call *call = calls->large_waiting, *next; call; call = next) {
        next = call->next;
        if (caller_of(call) == caller_of(taken)) {
            stop_waiting(call);
            DL_APPEND(same, call);
        }
    }
    DL_CONCAT(calls->large_waiting, same);
    return taken;
}

static void end_step(uv_work_t *work, int result)
{
    bd_call *call = BD_TAKE(work->data);
    bd_calls *calls = call->calls;
    calls->work_count--;
    calls->large_places += call->is_large;
    if (call->is_large && calls->large_waiting)
        queue_step(take_next_large(calls));
    if (result == UV_ECANCELED)
        bd_error_set(&call->request.error, BD_CANCELLED, BD_CLIENT_LEFT);
    BD_TAKE(call->then)(call);
}

/* libuv's threads do the work, and not the workers: behind a long batch a deadline would go unseen. */
void bd_call_step(bd_call *call, bd_call_work *work, bool is_heavy, void (*then)(bd_call *call))
{
    if (!is_heavy) {
        call->request.error.status = work(call, &call->request.error);
        then(call);
        return;
    }
    call->work = work;
    call->then = then;
    call->is_large = call->memory.bytes > LARGE_BYTES;
    if (call->is_large && call->calls->large_places == 0)
        DL_APPEND(call->calls->large_waiting, call);
    else
        queue_step(call);
}

void bd_call_resume(bd_call *call, void (*then)(bd_call *call))
{
    _Atomic(bd_call *) *returned = &call->calls->returned;
    owe_wake(call->calls);
    call->then = then;
    call->next = atomic_load_explicit(returned, memory_order_relaxed);
    while (!atomic_compare_exchange_weak(returned, &call->next, call))
        continue;
}

void bd_call_end(bd_call *call)
{
    bd_bytes_release(&call->body);
    bd_infer_release(&call->infer);
    if (!call->parent)
        bd_call_hold_reply(call);
    bd_call_resume(call, NULL);
}

void bd_call_refuse(bd_call *call)
{
    if (call->version)
        bd_queue_count_refusal(bd_version_infer(call->version)->queue, call->request.error.status);
    bd_call_end(call);
}

void bd_call_cancel(bd_call *call)
{
    if (call->is_cancelled || call->ignores_cancel)
        return;
    call->is_cancelled = true;
    if (call->servable)
        call->servable->kind->cancel(call);
    if (call->waiter)
        bd_waiter_cancel(call->waiter);
    if (call->uv_work.data)
        uv_cancel((uv_req_t *)&call->uv_work);
    if (call->prev) {
        bd_error_set(&call->request.error, BD_CANCELLED, BD_CLIENT_LEFT);
        bd_call_resume(stop_waiting(call), call->then);
    }
}

void bd_call_clear(bd_call *call)
{
    bd_bytes_release(&call->body);
    bd_bytes_release(&call->reply);
    bd_call_hold_reply(call);
}

void bd_call_release(bd_call *call)
{
    bd_call_leave_line(call);
    bd_bytes_release(&call->body);
    bd_bytes_release(&call->reply);
    bd_reservation_release(&call->memory);
}

typedef struct last_reference {
    uv_work_t work; /* first, so that it can be cast back */
    bd_version *version;
} last_reference;

static void free_version(uv_work_t *work)
{
    bd_version_unref(((last_reference *)work)->version);
}

static void end_free(uv_work_t *work, BD_UNUSED int result)
{
    ((bd_calls *)work->data)->work_count--;
    free(work);
}

void bd_calls_drop_version(bd_calls *calls, bd_version *version)
{
    if (!version)
        return;
    atomic_store_explicit(&version->used_ns, bd_now_ns(), memory_order_relaxed);
    if (bd_version_unref_unless_last(version))
        return;
    last_reference *last = malloc(sizeof *last);
    if (!last) {
        bd_version_unref(version);
        return;
    }
    *last = (last_reference){.work.data = calls, .version = version};
    calls->work_count++;
    uv_queue_work(calls->uv, &last->work, free_version, end_free);
}

/* False if no call was resumed, by itself or by one of its steps. */
static bool settle_returned(bd_calls *calls)
{
    bool has_resumed = false;
    bd_call *oldest = NULL;
    for (bd_call *call = atomic_exchange(&calls->returned, NULL), *next; call; call = next) {
        next = call->next;
        call->next = oldest;
        oldest = call;
    }
    for (bd_call *call = oldest, *next; call; call = next) {
        next = call->next;
        if (call->then) {
            BD_TAKE(call->then)(call);
            has_resumed = true;
            continue;
        }
        bd_call_leave_line(call);
        has_resumed |= call->parent != NULL;
        call->servable = NULL;
        calls->count--;
        bd_version *version = call->version;
        call->codec->finish(call);
        bd_calls_drop_version(calls, version);
    }
    return has_resumed;
}

bool bd_calls_settle(bd_calls *calls)
{
    wake_others(calls);
    bool has_resumed = false;
    while (settle_returned(calls))
        has_resumed = true;
    wake_others(calls);
    return has_resumed;
}
