#include <inttypes.h>
#include <utlist.h>

#include "base/clock.h"
#include "base/util.h"
#include "batching/state.h"

enum {
    /* One batch may grow to this share of max_memory, which leaves room for what arrives meanwhile. */
    BUDGET_SHARES = 4,
    /* On a GPU one batch copies while another computes. More at once would only be smaller. */
    OFFLOADED_BATCHES = 2,
};

bd_status bd_queue_new(bd_scheduler *scheduler, const bd_runner *runner, const bd_batch_policy *policy,
                       bd_queue **out, bd_error *err)
{
    bd_queue *queue = calloc(1, sizeof *queue);
    if (!queue)
        return bd_no_memory(err);
    queue->scheduler = scheduler;
    queue->runner = *runner;
    queue->policy = *policy;
    queue->account.kind = BD_MODEL_ACCOUNT;
    queue->most_members = SIZE_MAX;
    queue->speed = (bd_speed_estimate){.is_offloaded = policy->is_offloaded,
                                       .has_one_core = nd_workers_default_count() == 1};
    *out = queue;
    return BD_OK;
}

bd_account *bd_queue_account(bd_queue *queue)
{
    return &queue->account;
}

static uint64_t later_by(uint64_t time_ns, uint64_t duration_ns)
{
    uint64_t sum_ns;
    return bd_checked_add(time_ns, duration_ns, &sum_ns) ? sum_ns : BD_NEVER;
}

/* The shorter of the request's and the queue's; 0 if neither has one. */
static uint64_t timeout_of(const bd_queue *queue, const bd_request *request)
{
    uint64_t own_ns = request->timeout_ns, shared_ns = queue->policy.timeout_ns;
    return own_ns && shared_ns ? BD_MIN(own_ns, shared_ns) : BD_MAX(own_ns, shared_ns);
}

static bd_queue_entry entry_for(const bd_queue *queue, const bd_request *request, uint64_t now_ns)
{
    uint64_t timeout_ns = timeout_of(queue, request);
    bd_queue_entry entry = {
        .arrival_ns = now_ns,
        .deadline_ns = timeout_ns ? later_by(now_ns, timeout_ns) : BD_NEVER,
        .rows = 1,
    };
    for (size_t i = 0; i < queue->runner.input_count; i++) {
        const nd_array *input = &request->inputs[i];
        size_t count = (size_t)nd_count(input);
        entry.input_bytes += count * nd_dtype_size(input->dtype);
        if (input->dtype == ND_STRING && input->buffer) /* the bytes lie beside the elements */
            entry.input_bytes += nd_buffer_size(input->buffer);
        /* An empty tensor can claim any number of rows, and sums of rows must not overflow. */
        if (i == 0 && input->shape.rank > 0)
            entry.rows = BD_MIN(input->shape.dims[0], INT32_MAX);
    }
    return entry;
}

static bd_status check_room(const bd_request *request, bd_error *err)
{
    bd_status status = bd_budget_check_run(request->memory, request->peak_bytes, err);
    /* A fan-out that has begun to run is not thrown away for what has arrived since. */
    return status == BD_OVERLOADED && request->fanout && request->fanout->made > 1 ? BD_OK : status;
}

/* Keeps arrivals from taking the memory that a waiting request needs, after a wait list has changed. */
static void update_promise(const bd_queue *queue, size_t need_before)
{
    bd_scheduler *scheduler = queue->scheduler;
    size_t promised = scheduler->options.budget->promised, need = queue->waiting.largest_need;
    if (need == need_before || (need <= promised && need_before < promised))
        return;
    for (const bd_queue *other = scheduler->active; need < promised && other; other = other->next)
        need = BD_MAX(need, other->waiting.largest_need);
    atomic_store_explicit(&scheduler->options.budget->promised, need, memory_order_relaxed);
}

static void start_waiting(bd_queue *queue, bd_request *request)
{
    size_t need_before = queue->waiting.largest_need;
    if (!queue->waiting.first)
        DL_APPEND(queue->scheduler->active, queue);
    bd_wait_list_join(&queue->waiting, request);
    update_promise(queue, need_before);
    queue->retry_ns = 0;
}

static void stop_waiting(bd_queue *queue, bd_request *request)
{
    size_t need_before = queue->waiting.largest_need;
    bd_wait_list_leave(&queue->waiting, request);
    if (!queue->waiting.first) {
        DL_DELETE(queue->scheduler->active, queue);
        queue->is_held = false;
    }
    update_promise(queue, need_before);
}

static size_t count_waiting(const bd_queue *queue)
{
    return queue->waiting.cost.count - queue->waiting.fanout_member_count + queue->waiting_fanouts;
}

bd_status bd_queue_check_place(const bd_queue *queue, bd_error *err)
{
    if (queue->is_closed)
        return bd_fail(err, BD_UNAVAILABLE, "the model is being unloaded");
    if (count_waiting(queue) >= queue->policy.queue_limit)
        return bd_fail(err, BD_OVERLOADED,
                       "Exceeds maximum queue size: the queue is full at queue_limit = %zu",
                       queue->policy.queue_limit);
    return BD_OK;
}

static bd_status admit(bd_queue *queue, bd_request *request, bd_error *err)
{
    if (!request->fanout || queue->is_closed)
        BD_TRY(bd_queue_check_place(queue, err));
    BD_TRY(check_room(request, err));
    bd_request_limit_reply(request, request->peak_bytes);
    if (request->fanout)
        bd_batch_cost_add(&request->fanout->cost, request);
    return BD_OK;
}

/* Lets workers, the timer or the next flush know of a request that has just joined. */
static void announce(bd_queue *queue, const bd_request *request)
{
    bd_scheduler *scheduler = queue->scheduler;
    bd_scheduler_set_alarm(scheduler, request->entry.deadline_ns);
    if (!bd_queue_is_ready(queue, request->entry.arrival_ns))
        return;
    bd_batch_cost cost = {0};
    bd_batch_cost_add(&cost, request);
    if (queue->policy.mode == BD_MODE_BATCHED && bd_batch_cost_is_tiny(&cost, &queue->speed)) {
        queue->is_held = true;
        atomic_store_explicit(&scheduler->has_held, true, memory_order_relaxed);
    } else {
        bd_scheduler_post(scheduler);
    }
}

static bd_dispatch new_dispatch(bd_queue *queue, size_t most_bytes)
{
    return (bd_dispatch){.queue = queue,
                         .batch.runner = &queue->runner,
                         .memory = {.budget = queue->scheduler->options.budget, .most_at_start = most_bytes}};
}

/* Has the request leave the wait list, if it is there, and join the batch, if there is memory for it. */
static bd_fit join_dispatch(bd_dispatch *dispatch, bd_request *request)
{
    bd_queue *queue = dispatch->queue;
    bd_batch_cost grown = dispatch->cost;
    bd_batch_cost_add(&grown, request);
    bd_fit fit = bd_run_memory_add(&dispatch->memory,
                                   bd_batch_cost_run_bytes(&grown) - bd_batch_cost_run_bytes(&dispatch->cost),
                                   request->memory, request->reply_bytes);
    if (fit != BD_FITS)
        return fit;
    if (request->entry.is_waiting)
        stop_waiting(queue, request);
    bd_batch_add(&dispatch->batch, request);
    dispatch->cost = grown;
    if (request->fanout && --request->fanout->unstarted == 0)
        queue->waiting_fanouts--;
    return BD_FITS;
}

/* False if it has to wait for memory, as in the other modes. */
static bool run_in_place(bd_queue *queue, bd_request *request)
{
    bd_dispatch dispatch = new_dispatch(queue, SIZE_MAX);
    if (queue->waiting.first || join_dispatch(&dispatch, request) != BD_FITS)
        return false;
    bd_scheduler_run(queue->scheduler, &dispatch, BD_CALLERS_THREAD);
    return true;
}

bd_status bd_queue_submit(bd_queue *queue, bd_request *request, uint64_t now_ns, bd_error *err)
{
    bd_scheduler *scheduler = queue->scheduler;
    request->entry = entry_for(queue, request, now_ns);

    BD_LOCK(&scheduler->lock);
    bd_status status = admit(queue, request, err);
    if (status != BD_OK) {
        if (!request->fanout)
            bd_stats_count_drop(&queue->stats, status, 0);
    } else if (queue->policy.mode != BD_MODE_INPLACE || !run_in_place(queue, request)) {
        /* A queue saves up no credit while it has nothing to run. */
        queue->served_ns = BD_MAX(queue->served_ns, scheduler->served_ns);
        start_waiting(queue, request);
        announce(queue, request);
    }
    return status;
}

void bd_queue_run_again(bd_queue *queue, bd_request *request)
{
    request->entry.reruns++;
    request->entry.deadline_ns = BD_NEVER; /* it has started in time */
    request->entry.blocked_by = NULL;
    if (request->fanout)
        bd_batch_cost_remove(&request->fanout->cost, request);
    request->peak_bytes = request->entry.next_peak_bytes;
    request->is_complete = false;
    if (request->fanout) {
        queue->waiting_fanouts += request->fanout->unstarted++ == 0;
        bd_batch_cost_add(&request->fanout->cost, request);
    }
    start_waiting(queue, request);
    bd_scheduler_post(queue->scheduler);
}

double bd_queue_fullness(const bd_queue *queue, const bd_batch_cost *cost, uint64_t timeout_ns)
{
    size_t share_bytes = queue->scheduler->options.budget->usage.limit / BUDGET_SHARES + 1;
    double of_policy = bd_batch_cost_fullness(cost, &queue->speed, &queue->policy, timeout_ns);
    double of_memory = (double)bd_batch_cost_run_bytes(cost) / (double)share_bytes;
    return BD_MAX(of_policy, of_memory);
}

static double fullness(const bd_queue *queue, const bd_batch_cost *cost, const bd_request *first)
{
    return bd_queue_fullness(queue, cost, timeout_of(queue, first));
}

bool bd_queue_is_ready(bd_queue *queue, uint64_t now_ns)
{
    const bd_wait_list *waiting = &queue->waiting;
    if (!waiting->first || (queue->policy.is_offloaded && queue->running_batches >= OFFLOADED_BATCHES))
        return false;
    if (now_ns < queue->retry_ns) {
        bd_scheduler_set_alarm(queue->scheduler, queue->retry_ns);
        return false;
    }
    if (queue->policy.max_delay_ns == 0 || waiting->first->entry.reruns > 0 ||
        fullness(queue, &waiting->cost, waiting->first) >= 1)
        return true;
    if (queue->policy.enough_rows && waiting->cost.rows >= queue->policy.enough_rows)
        return true;
    if (now_ns >= queue->delay_end_ns)
        queue->delay_end_ns = later_by(bd_wait_list_first_arrival(waiting), queue->policy.max_delay_ns);
    if (now_ns >= queue->delay_end_ns)
        return true;
    bd_scheduler_set_alarm(queue->scheduler, queue->delay_end_ns);
    return false;
}

static bool has_place(const bd_dispatch *dispatch, const bd_request *request)
{
    const bd_request *first = dispatch->batch.members;
    if (!first)
        return true;
    bd_batch_cost grown = dispatch->cost;
    bd_batch_cost_add(&grown, request);
    return first->entry.reruns == 0 && request->entry.reruns == 0 &&
           grown.count <= dispatch->queue->most_members && fullness(dispatch->queue, &grown, first) <= 1;
}

/* Promises no memory to a request that waits for a client, as nobody could use it meanwhile. */
static void note_fit(bd_queue *queue, bd_request *request, bd_fit fit)
{
    bool awaits_clients = fit == BD_STALLED || fit == BD_BEHIND;
    if (fit == BD_FITS || awaits_clients == request->entry.awaits_clients)
        return;
    size_t need_before = queue->waiting.largest_need;
    bd_wait_list_set_awaits_clients(&queue->waiting, request, awaits_clients);
    update_promise(queue, need_before);
}

bd_fit bd_queue_seal(bd_queue *queue, size_t most_bytes, uint64_t now_ns, bd_dispatch *dispatch)
{
    *dispatch = new_dispatch(queue, most_bytes);
    bd_fit fit = BD_BLOCKED;
    size_t blocked_count = 0;
    for (bd_request *request = queue->waiting.first, *next;
         request && fit != BD_FITS_LATER && has_place(dispatch, request); request = next) {
        next = request->entry.next;
        fit = join_dispatch(dispatch, request);
        bool is_blocked = fit == BD_BLOCKED || fit == BD_STALLED;
        if (is_blocked && dispatch->batch.count > 0)
            break; /* it may only lack the room that this batch has taken */
        if ((is_blocked || fit == BD_BEHIND) && !request->entry.blocked_at_ns)
            request->entry.blocked_at_ns = now_ns;
        note_fit(queue, request, fit);
        if (is_blocked)
            bd_queue_note_blocked(queue, request, fit, blocked_count++ == 0, now_ns);
    }
    fit = dispatch->batch.count > 0 ? BD_FITS : fit == BD_FITS_LATER ? fit : BD_BLOCKED;
    queue->search_ns = now_ns;
    queue->retry_ns = fit == BD_BLOCKED ? now_ns + BD_RETRY_NS : 0;
    return fit;
}

void bd_queue_drop(bd_queue *queue, bd_request *request, uint64_t now_ns, bd_batch *ended)
{
    stop_waiting(queue, request);
    uint64_t waited_ns = now_ns - BD_MIN(request->entry.arrival_ns, now_ns);
    if (request->fanout)
        bd_batch_cost_remove(&request->fanout->cost, request);
    else
        bd_stats_count_drop(&queue->stats, request->error.status, waited_ns);
    bd_batch_add(ended, request);
}

void bd_queue_expire(bd_queue *queue, uint64_t now_ns, bd_batch *ended)
{
    while (bd_wait_list_first_deadline(&queue->waiting) <= now_ns) {
        bd_request *request = queue->waiting.first_due;
        if (request->entry.blocked_by)
            bd_error_set(&request->error, BD_OVERLOADED,
                         "the server is busy: %s hold the part of max_memory that the request needs",
                         request->entry.blocked_by);
        else
            bd_error_set(&request->error, BD_EXPIRED,
                         "Request timeout expired: it was still in the queue after %" PRIu64 " microseconds",
                         timeout_of(queue, request) / BD_NS_PER_US);
        bd_queue_drop(queue, request, now_ns, ended);
    }
}

void bd_queue_cancel(bd_queue *queue, bd_request *request)
{
    bd_batch ended = {0};
    pthread_mutex_lock(&queue->scheduler->lock);
    request->entry.is_cancelled = true;
    if (request->entry.is_waiting) {
        bd_error_set(&request->error, BD_CANCELLED, "the client left before the request ran");
        bd_queue_drop(queue, request, bd_now_ns(), &ended);
    }
    pthread_mutex_unlock(&queue->scheduler->lock);
    bd_batch_notify(&ended);
}

void bd_queue_end_delay(bd_queue *queue)
{
    BD_LOCK(&queue->scheduler->lock);
    queue->policy.max_delay_ns = 0;
    if (queue->waiting.first)
        bd_scheduler_post(queue->scheduler);
}

void bd_queue_abort(bd_queue *queue)
{
    bd_batch ended = {0};
    pthread_mutex_lock(&queue->scheduler->lock);
    queue->is_closed = true;
    uint64_t now_ns = bd_now_ns();
    for (bd_request *request; (request = queue->waiting.first);) {
        bd_error_set(&request->error, BD_UNAVAILABLE, "the model was unloaded before the request ran");
        bd_queue_drop(queue, request, now_ns, &ended);
    }
    pthread_mutex_unlock(&queue->scheduler->lock);
    bd_batch_notify(&ended);
}

void bd_queue_count_refusal(bd_queue *queue, bd_status status)
{
    BD_LOCK(&queue->scheduler->lock);
    bd_stats_count_drop(&queue->stats, status, 0);
}

void bd_queue_stats(bd_queue *queue, bd_stats *out)
{
    BD_LOCK(&queue->scheduler->lock);
    *out = queue->stats;
    out->waiting = count_waiting(queue);
}

void bd_queue_free(bd_queue *queue)
{
    if (!queue)
        return;
    bd_queue_abort(queue);
    bd_scheduler *scheduler = queue->scheduler;
    pthread_mutex_lock(&scheduler->lock);
    while (queue->stats.running > 0)
        pthread_cond_wait(&scheduler->finished, &scheduler->lock);
    pthread_mutex_unlock(&scheduler->lock);
    bd_account_close(&queue->account, scheduler->options.budget);
    free(queue);
}
