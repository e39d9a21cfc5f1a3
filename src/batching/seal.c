/* Chooses the requests of a batch, and takes its memory. */
#include <math.h>
#include <utlist.h>

#include "base/util.h"
#include "batching/state.h"

enum {
    /* One batch may grow to this share of max_memory, which leaves room for what arrives meanwhile. */
    BUDGET_SHARES = 4,
    MOST_LEFT_OUT = 32, /* light requests that a long batch looks past */
};

double bd_queue_fullness(const bd_queue *queue, const bd_batch_cost *cost, uint64_t timeout_ns)
{
    size_t share_bytes = queue->scheduler->options.budget->usage.limit / BUDGET_SHARES + 1;
    double of_policy = bd_batch_cost_fullness(cost, &queue->speed, &queue->policy, timeout_ns);
    double of_memory = (double)bd_batch_cost_run_bytes(cost) / (double)share_bytes;
    return BD_MAX(of_policy, of_memory);
}

bd_dispatch bd_dispatch_new(bd_queue *queue, size_t most_bytes)
{
    return (bd_dispatch){.queue = queue,
                         .batch.runner = &queue->runner,
                         .memory = {.budget = queue->scheduler->options.budget, .most_at_start = most_bytes},
                         .rank = BD_NO_PRIORITY_RANK,
                         .least_load = INFINITY};
}

static const bd_flow *flow_of(const bd_request *request)
{
    return request->entry.ticket->flow;
}

static bd_batch_cost cost_with(const bd_dispatch *dispatch, const bd_request *request)
{
    bd_batch_cost grown = dispatch->cost;
    bd_batch_cost_add(&grown, request);
    return grown;
}

bd_fit bd_dispatch_add(bd_dispatch *dispatch, bd_request *request)
{
    bd_wait_list *waiting = &dispatch->queue->waiting;
    bd_batch_cost grown = cost_with(dispatch, request);
    bd_fit fit = bd_run_memory_add(&dispatch->memory,
                                   bd_batch_cost_run_bytes(&grown) - bd_batch_cost_run_bytes(&dispatch->cost),
                                   request->memory, request->reply_bytes);
    if (fit != BD_FITS)
        return fit;
    if (request->entry.is_waiting)
        bd_wait_list_leave(waiting, request, bd_request_work(request));
    if (!request->fanout || --request->fanout->unstarted == 0)
        bd_ticket_set_place(&waiting->flows, request->entry.ticket, false);
    bd_batch_add(&dispatch->batch, request);
    double load = bd_flow_load(flow_of(request));
    dispatch->cost = grown;
    dispatch->rank = BD_MIN(dispatch->rank, bd_flow_rank(flow_of(request)));
    dispatch->least_load = fmin(dispatch->least_load, load);
    dispatch->total_load += load;
    return BD_FITS;
}

static bool has_place(const bd_dispatch *dispatch, const bd_request *request)
{
    const bd_queue *queue = dispatch->queue;
    const bd_request *first = dispatch->batch.members;
    if (!first)
        return true;
    bd_batch_cost grown = cost_with(dispatch, request);
    return first->entry.reruns == 0 && request->entry.reruns == 0 && grown.count <= queue->most_members &&
           bd_queue_fullness(queue, &grown, bd_queue_timeout(queue, first)) <= 1;
}

/* Whether a caller that asks for little would have to sit through a long batch of those that ask for much. */
static bool would_hold_up(const bd_dispatch *dispatch, const bd_request *request)
{
    const bd_queue *queue = dispatch->queue;
    double load = bd_flow_load(flow_of(request));
    double mean = (dispatch->total_load + load) / (double)(dispatch->batch.count + 1);
    if (fmin(load, dispatch->least_load) > bd_queue_light_load(queue, mean))
        return false;
    bd_batch_cost grown = cost_with(dispatch, request);
    return bd_speed_estimate_predict_ns(&queue->speed, &grown) >= BD_LONG_BATCH_NS;
}

/* Takes a request out of its turn until the batch is sealed. */
static void pass_over(bd_queue *queue, bd_request *request, bd_request **passed)
{
    bd_flows_leave(&queue->waiting.flows, request, 0);
    LL_PREPEND2(*passed, request, entry.next_in_flow);
}

static void put_back(bd_queue *queue, bd_request *passed)
{
    for (bd_request *next; passed; passed = next) {
        next = passed->entry.next_in_flow;
        bd_flows_put_back(&queue->waiting.flows, passed);
    }
}

/* For a request that does not fit. No memory is promised to one that waits for a client, as nobody could use
 * it meanwhile. */
static void note_misfit(bd_queue *queue, bd_request *request, bd_fit fit, uint64_t now_ns)
{
    if (fit != BD_FITS_LATER && !request->entry.blocked_at_ns)
        request->entry.blocked_at_ns = now_ns;
    if (fit != BD_FITS_LATER && !queue->prev_blocked)
        DL_APPEND2(queue->scheduler->blocked, queue, prev_blocked, next_blocked);
    bool awaits_clients = fit == BD_STALLED || fit == BD_BEHIND;
    if (awaits_clients != request->entry.awaits_clients)
        bd_wait_list_set_awaits_clients(&queue->waiting, request, awaits_clients);
}

bd_fit bd_queue_seal(bd_queue *queue, size_t most_bytes, uint64_t now_ns, bd_dispatch *dispatch)
{
    *dispatch = bd_dispatch_new(queue, most_bytes);
    bd_fit fit = BD_BLOCKED;
    size_t blocked_count = 0, left_out = 0;
    bd_request *passed = NULL, *request;
    while (fit != BD_FITS_LATER && (request = bd_flows_next(&queue->waiting.flows)) &&
           has_place(dispatch, request)) {
        if (dispatch->batch.count > 0 && would_hold_up(dispatch, request)) {
            if (bd_flow_load(flow_of(request)) >= dispatch->least_load || left_out++ == MOST_LEFT_OUT)
                break;
            pass_over(queue, request, &passed);
            continue;
        }
        fit = bd_dispatch_add(dispatch, request);
        if (fit == BD_FITS)
            continue;
        bool is_blocked = fit == BD_BLOCKED || fit == BD_STALLED;
        if (is_blocked && dispatch->batch.count > 0)
            break; /* it may only lack the room that this batch has taken */
        note_misfit(queue, request, fit, now_ns);
        if (is_blocked)
            bd_queue_note_blocked(queue, request, fit, blocked_count++ == 0, now_ns);
        pass_over(queue, request, &passed);
    }
    put_back(queue, passed);
    fit = dispatch->batch.count > 0 ? BD_FITS : fit == BD_FITS_LATER ? fit : BD_BLOCKED;
    queue->search_ns = now_ns;
    queue->retry_ns = fit == BD_BLOCKED ? now_ns + BD_RETRY_NS : 0;
    bd_queue_file(queue, now_ns);
    return fit;
}

static bool qualifies(const bd_dispatch *dispatch, const bd_request *request, const bd_interruption *terms)
{
    const bd_speed_estimate *speed = &dispatch->queue->speed;
    const bd_flow *flow = flow_of(request);
    bd_batch_cost grown = cost_with(dispatch, request);
    /* One that has run short of memory would only do so again beside the batch that it interrupts. */
    if (request->entry.reruns > 0 || (!request->is_complete && speed->ns_per_work == 0))
        return false;
    return bd_flow_rank(flow) <= terms->most_rank && bd_flow_load(flow) <= terms->most_load &&
           bd_speed_estimate_predict_ns(speed, &grown) <= terms->most_ns;
}

bool bd_queue_seal_interruption(bd_queue *queue, const bd_interruption *terms, uint64_t now_ns,
                                bd_dispatch *dispatch)
{
    *dispatch = bd_dispatch_new(queue, SIZE_MAX);
    bd_request *(*next)(const bd_flows *) = terms->is_urgent ? bd_flows_next : bd_flows_lightest;
    for (bd_request *request; (request = next(&queue->waiting.flows));)
        if (!qualifies(dispatch, request, terms) || !has_place(dispatch, request) ||
            (dispatch->batch.count > 0 && would_hold_up(dispatch, request)) ||
            bd_dispatch_add(dispatch, request) != BD_FITS)
            break;
    if (dispatch->batch.count == 0)
        return false;
    bd_queue_file(queue, now_ns);
    return true;
}
