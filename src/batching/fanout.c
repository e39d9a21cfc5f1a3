#include "batching/fanout.h"

#include "base/clock.h"
#include "base/util.h"
#include "batching/state.h"

static const double LONG_QUEUE = 8; /* batches for each worker */

bd_status bd_fanout_open(bd_fanout *fanout, bd_queue *queue, uint64_t now_ns, bd_error *err)
{
    BD_LOCK(&queue->scheduler->lock);
    fanout->ticket.fanout = fanout;
    BD_TRY(bd_queue_take_place(queue, &fanout->ticket, fanout->sender, fanout->priority, fanout->count, err));
    fanout->queue = queue;
    fanout->unstarted = fanout->count;
    fanout->arrival_ns = now_ns;
    return BD_OK;
}

void bd_fanout_reduce(bd_fanout *fanout, size_t count)
{
    bd_flows *flows = &fanout->queue->waiting.flows;
    BD_LOCK(&fanout->queue->scheduler->lock);
    bd_ticket_forgo(flows, &fanout->ticket, fanout->count - count);
    fanout->unstarted = fanout->count = count;
    if (count == 0)
        bd_ticket_set_place(flows, &fanout->ticket, false);
}

void bd_fanout_displace(bd_fanout *fanout, const bd_error *err)
{
    if (fanout->error.status != BD_OK)
        return;
    fanout->error = *err;
    fanout->has_failed = true;
    for (bd_request *request = fanout->ticket.flow->requests; request;
         request = request->entry.next_in_flow) {
        if (request->fanout == fanout) {
            request->entry.is_displaced = true;
            bd_queue_refuse(fanout->queue, request);
        }
    }
}

/* Keeps the first failure, and ends the members that wait. */
static void fail(bd_fanout *fanout, const bd_error *err)
{
    bd_queue *queue = fanout->queue;
    bd_batch ended = {0};
    pthread_mutex_lock(&queue->scheduler->lock);
    if (fanout->error.status == BD_OK) {
        fanout->error = *err;
        fanout->has_failed = true;
        uint64_t now_ns = bd_now_ns();
        for (bd_request *request = fanout->ticket.flow->requests, *next; request; request = next) {
            next = request->entry.next_in_flow;
            if (request->fanout == fanout) {
                request->error = *err;
                bd_queue_drop(queue, request, now_ns, &ended);
            }
        }
        bd_queue_review(queue, now_ns);
    }
    pthread_mutex_unlock(&queue->scheduler->lock);
    bd_batch_notify(&ended);
}

/* The fan-outs of a priority share a batch for each worker, by caller, and each has at least one member out.
 * Many priorities could so fill memory with members, so in a long queue all fan-outs share those batches. */
static bool wants_more(bd_fanout *fanout)
{
    bd_queue *queue = fanout->queue;
    BD_LOCK(&queue->scheduler->lock);
    double workers = nd_workers_count(),
           batches = bd_queue_fullness(queue, &fanout->cost, queue->policy.timeout_ns);
    bool is_long =
        bd_queue_fullness(queue, &queue->waiting.cost, queue->policy.timeout_ns) > LONG_QUEUE * workers;
    double parts = bd_ticket_feeding_parts(&fanout->ticket);
    if (is_long)
        parts = BD_MAX(parts, (double)queue->feeding_fanouts);
    return fanout->error.status == BD_OK && (fanout->cost.count == 0 || batches * parts < workers);
}

static void set_feeding(bd_fanout *fanout, bool is_feeding)
{
    BD_LOCK(&fanout->queue->scheduler->lock);
    fanout->queue->feeding_fanouts += is_feeding ? 1 : -1;
    bd_ticket_set_feeding(&fanout->ticket, is_feeding);
}

static void member_ended(bd_request *member);

static bd_status submit_next(bd_fanout *fanout, bd_error *err)
{
    bd_request *member;
    BD_TRY(fanout->make(fanout, fanout->made, &member, err));
    member->fanout = fanout;
    member->fanout_failed = &fanout->has_failed;
    member->done = member_ended;
    fanout->awaited++;
    uint64_t now_ns = fanout->made++ ? bd_now_ns() : fanout->arrival_ns;
    if (bd_queue_submit(fanout->queue, member, now_ns, &member->error) != BD_OK)
        member->done(member);
    return BD_OK;
}

/* One thread feeds the queue at a time, and deals with what ends meanwhile. So members that end inside
 * bd_queue_submit cause no recursion, and no thread touches the fan-out after the one that ends it. */
static void advance(bd_fanout *fanout)
{
    if (atomic_fetch_add(&fanout->events, 1) > 0)
        return;
    for (size_t events = 1; events; events = atomic_fetch_sub(&fanout->events, events) - events) {
        fanout->awaited -= events;
        bd_error err;
        while (fanout->made < fanout->count && wants_more(fanout))
            if (submit_next(fanout, &err) != BD_OK)
                fail(fanout, &err);
        if (fanout->awaited == 0) {
            set_feeding(fanout, false);
            fanout->done(fanout);
            return;
        }
    }
}

static void member_ended(bd_request *member)
{
    bd_fanout *fanout = member->fanout;
    if (member->error.status != BD_OK)
        fail(fanout, &member->error);
    bd_error err;
    if (fanout->take(fanout, member, &err) != BD_OK)
        fail(fanout, &err);
    advance(fanout);
}

void bd_fanout_start(bd_fanout *fanout)
{
    set_feeding(fanout, true);
    fanout->awaited = 1; /* this call */
    advance(fanout);
}

void bd_fanout_cancel(bd_fanout *fanout)
{
    fail(fanout, &(bd_error){BD_CANCELLED, "the client left before the request was done"});
}

void bd_fanout_count_run(bd_fanout *fanout, const bd_request *member, const bd_batch_times *times)
{
    fanout->has_failed_running |= member->error.status != BD_OK && fanout->error.status != BD_OVERLOADED;
    if (!fanout->times.start_ns)
        fanout->times = *times;
    fanout->times.ran_ns = BD_MAX(fanout->times.ran_ns, times->ran_ns);
    fanout->times.torn_ns = BD_MAX(fanout->times.torn_ns, times->torn_ns);
    /* Its batches overlap, so their pauses do not add up. */
    bd_batch_times *all = &fanout->times;
    all->ran_paused_ns =
        BD_MIN(BD_MAX(all->ran_paused_ns, times->ran_paused_ns), all->ran_ns - all->stacked_ns);
}

void bd_fanout_close(bd_fanout *fanout, bd_status status)
{
    bd_queue *queue = fanout->queue;
    BD_LOCK(&queue->scheduler->lock);
    bd_ticket_close(&queue->waiting.flows, &fanout->ticket);
    if (status == BD_OK && fanout->count == 0)
        bd_stats_count_cached(&queue->stats, fanout->arrival_ns);
    else if (status == BD_OK || fanout->has_failed_running)
        bd_stats_count_run(&queue->stats, status, fanout->arrival_ns, &fanout->times);
    else
        bd_stats_count_drop(&queue->stats, status, bd_now_ns() - fanout->arrival_ns);
}
