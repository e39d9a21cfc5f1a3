#include <inttypes.h>

#include "base/clock.h"
#include "base/util.h"
#include "batching/state.h"

enum {
    SHARED_PARTS = 8, /* the shared flow has at most this part of queue_limit */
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
    bd_flows_init(&queue->waiting.flows, &scheduler->flows);
    queue->speed = (bd_speed_estimate){.is_offloaded = policy->is_offloaded,
                                       .has_one_core = nd_workers_default_count() == 1};
    *out = queue;
    return BD_OK;
}

bd_account *bd_queue_account(bd_queue *queue)
{
    return &queue->account;
}

uint64_t bd_queue_timeout(const bd_queue *queue, const bd_request *request)
{
    uint64_t own_ns = request->timeout_ns, shared_ns = queue->policy.timeout_ns;
    return own_ns && shared_ns ? BD_MIN(own_ns, shared_ns) : BD_MAX(own_ns, shared_ns);
}

static bd_queue_entry entry_for(const bd_queue *queue, const bd_request *request, uint64_t now_ns)
{
    uint64_t timeout_ns = bd_queue_timeout(queue, request);
    bd_queue_entry entry = {
        .arrival_ns = now_ns,
        .deadline_ns = timeout_ns ? bd_later_by(now_ns, timeout_ns) : BD_NEVER,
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
    /* Work that has begun to run is not thrown away for what has arrived since. */
    bool has_begun = request->is_continuation || (request->fanout && request->fanout->made > 1);
    return status == BD_OVERLOADED && has_begun ? BD_OK : status;
}

static void start_waiting(bd_queue *queue, bd_request *request)
{
    if (!queue->waiting.first)
        queue->order = ++queue->scheduler->last_order;
    bd_wait_list_join(&queue->waiting, request);
    queue->retry_ns = 0;
}

static bd_status check_open(const bd_queue *queue, bd_error *err)
{
    return queue->is_closed ? bd_fail(err, BD_UNAVAILABLE, "the model is being unloaded") : BD_OK;
}

/* `why` ends the message. */
static bd_status fail_as_full(const bd_queue *queue, const char *why, bd_error *err)
{
    return bd_fail(err, BD_OVERLOADED, "Exceeds maximum queue size: the queue is full at queue_limit = %zu%s",
                   queue->policy.queue_limit, why);
}

static bd_status fail_as_displaced(const bd_queue *queue, bd_error *err)
{
    return fail_as_full(queue, ", and this caller has the most requests in it", err);
}

/* *displaced is NULL if there is a free place, or else the ticket that must give its own up. */
static bd_status find_place(const bd_queue *queue, bd_sender sender, size_t coming, bd_ticket **displaced,
                            bd_error *err)
{
    *displaced = NULL;
    BD_TRY(check_open(queue, err));
    size_t limit = queue->policy.queue_limit;
    if (queue->waiting.flows.place_count + coming < limit)
        return BD_OK;
    if (coming < limit)
        *displaced = bd_flows_place_for(&queue->waiting.flows, sender);
    return *displaced ? BD_OK : fail_as_full(queue, "", err);
}

bd_status bd_queue_check_place(bd_queue *queue, bd_sender sender, size_t coming, bd_error *err)
{
    BD_LOCK(&queue->scheduler->lock);
    bd_ticket *displaced;
    return find_place(queue, sender, coming, &displaced, err);
}

static void displace(bd_queue *queue, bd_ticket *ticket)
{
    bd_ticket_set_place(&queue->waiting.flows, ticket, false);
    if (ticket->fanout) {
        bd_error err;
        fail_as_displaced(queue, &err);
        bd_fanout_displace(ticket->fanout, &err);
    } else {
        ticket->request->entry.is_displaced = true;
        bd_queue_refuse(queue, ticket->request);
    }
}

bd_status bd_queue_take_place(bd_queue *queue, bd_ticket *ticket, bd_sender sender, uint64_t priority,
                              size_t count, bd_error *err)
{
    bd_ticket *displaced;
    BD_TRY(find_place(queue, sender, 0, &displaced, err));
    BD_TRY(bd_ticket_open(&queue->waiting.flows, ticket, sender, priority, count, err));
    if (displaced)
        displace(queue, displaced);
    bd_ticket_set_place(&queue->waiting.flows, ticket, true);
    return BD_OK;
}

/* While all that a queue holds would make one short batch, its order cannot matter. A flow for each caller
 * would cost the smallest models a few percent of their speed. */
static bool may_share_flow(const bd_queue *queue, const bd_request *request)
{
    const bd_flows *flows = &queue->waiting.flows;
    return !request->priority && request->is_complete && queue->speed.ns_per_work > 0 &&
           flows->place_count == flows->shared.place_count &&
           flows->place_count < queue->policy.queue_limit / SHARED_PARTS &&
           bd_speed_estimate_work_ns(&queue->speed, flows->shared.work + bd_request_work(request)) <
               BD_LONG_BATCH_NS;
}

static bd_status admit(bd_queue *queue, bd_request *request, bd_error *err)
{
    bd_queue_entry *entry = &request->entry;
    BD_TRY(check_open(queue, err));
    BD_TRY(check_room(request, err));
    entry->own_ticket.request = request;
    entry->ticket = request->fanout ? &request->fanout->ticket : &entry->own_ticket;
    if (request->fanout) {
        bd_batch_cost_add(&request->fanout->cost, request);
    } else if (may_share_flow(queue, request)) {
        bd_ticket_open_shared(&queue->waiting.flows, entry->ticket);
        bd_ticket_set_place(&queue->waiting.flows, entry->ticket, true);
    } else {
        BD_TRY(bd_queue_take_place(queue, entry->ticket, request->sender, request->priority, 1, err));
    }
    bd_request_limit_reply(request, request->peak_bytes);
    bd_ticket_begin_member(entry->ticket, bd_request_work(request));
    return BD_OK;
}

void bd_queue_forget(bd_queue *queue, bd_request *request)
{
    bd_ticket_end_member(&queue->waiting.flows, request->entry.ticket, bd_request_work(request));
    if (request->fanout)
        bd_batch_cost_remove(&request->fanout->cost, request);
    else
        bd_ticket_close(&queue->waiting.flows, request->entry.ticket);
}

/* Lets workers, the timer or the next flush know of a request that has just joined. */
static void announce(bd_queue *queue, const bd_request *request)
{
    /* An arrival can lie further back than the end of a delay that has been seen to pass. */
    if (!bd_queue_file(queue, queue->policy.max_delay_ns ? bd_now_ns() : request->entry.arrival_ns))
        return;
    bd_batch_cost cost = {0};
    bd_batch_cost_add(&cost, request);
    if (queue->policy.mode == BD_MODE_BATCHED && bd_batch_cost_is_tiny(&cost, &queue->speed))
        bd_queue_set_held(queue, true);
    else
        bd_scheduler_post(queue->scheduler);
}

/* False if it has to wait for memory, as in the other modes. */
static bool run_in_place(bd_queue *queue, bd_request *request)
{
    bd_dispatch dispatch = bd_dispatch_new(queue, SIZE_MAX);
    if (queue->waiting.first || bd_dispatch_add(&dispatch, request) != BD_FITS)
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
    request->entry.is_stopped = false;
    if (request->fanout)
        bd_batch_cost_remove(&request->fanout->cost, request);
    request->peak_bytes = request->entry.next_peak_bytes;
    request->is_complete = false;
    if (request->fanout) {
        request->fanout->unstarted++;
        bd_batch_cost_add(&request->fanout->cost, request);
    }
    bd_ticket_set_place(&queue->waiting.flows, request->entry.ticket, true);
    start_waiting(queue, request);
    bd_scheduler_post(queue->scheduler);
}

void bd_queue_drop(bd_queue *queue, bd_request *request, uint64_t now_ns, bd_batch *ended)
{
    bd_wait_list_leave(&queue->waiting, request, 0);
    bd_queue_forget(queue, request);
    if (!request->fanout)
        bd_stats_count_drop(&queue->stats, request->error.status,
                            now_ns - BD_MIN(request->entry.arrival_ns, now_ns));
    bd_batch_add(ended, request);
}

void bd_queue_expire(bd_queue *queue, uint64_t now_ns, bd_batch *ended)
{
    while (bd_wait_list_first_deadline(&queue->waiting) <= now_ns) {
        bd_request *request = BD_HEAP_FIRST(&queue->waiting.due, bd_request, entry.due);
        if (request->entry.is_displaced)
            fail_as_displaced(queue, &request->error);
        else if (request->entry.blocked_by)
            bd_error_set(&request->error, BD_OVERLOADED,
                         "the server is busy: %s hold the part of max_memory that the request needs",
                         request->entry.blocked_by);
        else
            bd_error_set(&request->error, BD_EXPIRED,
                         "Request timeout expired: it was still in the queue after %" PRIu64 " microseconds",
                         bd_queue_timeout(queue, request) / BD_NS_PER_US);
        bd_queue_drop(queue, request, now_ns, ended);
    }
}

void bd_queue_review(bd_queue *queue, uint64_t now_ns)
{
    bool was_ready = bd_heap_has(&queue->scheduler->queues[BD_BY_SERVICE], &queue->nodes[BD_BY_SERVICE]);
    if (bd_queue_file(queue, now_ns) && !was_ready)
        bd_scheduler_post(queue->scheduler);
}

void bd_queue_cancel(bd_queue *queue, bd_request *request)
{
    bd_batch ended = {0};
    pthread_mutex_lock(&queue->scheduler->lock);
    request->entry.is_cancelled = true;
    request->entry.is_stopped = true;
    if (request->entry.is_waiting) {
        bd_error_set(&request->error, BD_CANCELLED, "the client left before the request ran");
        uint64_t now_ns = bd_now_ns();
        bd_queue_drop(queue, request, now_ns, &ended);
        bd_queue_review(queue, now_ns);
    }
    pthread_mutex_unlock(&queue->scheduler->lock);
    bd_batch_notify(&ended);
}

void bd_queue_end_delay(bd_queue *queue)
{
    BD_LOCK(&queue->scheduler->lock);
    queue->policy.max_delay_ns = 0;
    bd_queue_review(queue, bd_now_ns());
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
    bd_queue_review(queue, now_ns);
    pthread_mutex_unlock(&queue->scheduler->lock);
    bd_batch_notify(&ended);
}

void bd_queue_count_refusal(bd_queue *queue, bd_status status)
{
    BD_LOCK(&queue->scheduler->lock);
    bd_stats_count_drop(&queue->stats, status, 0);
}

void bd_queue_count_hit(bd_queue *queue, uint64_t arrival_ns, uint64_t lookup_ns)
{
    BD_LOCK(&queue->scheduler->lock);
    bd_stats_count_cached(&queue->stats, arrival_ns);
    bd_duration_add(&queue->stats.cache_hit, (bd_duration){1, lookup_ns});
}

void bd_queue_count_lookups(bd_queue *queue, bd_duration hits, bd_duration misses)
{
    BD_LOCK(&queue->scheduler->lock);
    bd_duration_add(&queue->stats.cache_hit, hits);
    bd_duration_add(&queue->stats.cache_miss, misses);
}

void bd_queue_stats(bd_queue *queue, bd_stats *out)
{
    BD_LOCK(&queue->scheduler->lock);
    *out = queue->stats;
    out->waiting = queue->waiting.flows.place_count;
}

void bd_queue_set_stats(bd_queue *queue, const bd_stats *stats)
{
    BD_LOCK(&queue->scheduler->lock);
    queue->stats = *stats;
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
