/* Runs a sealed batch within the memory that it can get, and has those members that found none run again. */
#include <utlist.h>

#include "base/clock.h"
#include "base/util.h"
#include "batching/state.h"
#include "core/memory/meter.h"

enum {
    MOST_RERUNS = 12, /* each doubles what a request waits for, or halves what it could still get */
    /* A batch that is estimated at more than this part of the limit keeps no idle buffers. */
    FRUGAL_PARTS = 4,
};

/* What a request could have if nobody else held anything. */
static size_t room_alone(const bd_request *request)
{
    size_t limit = request->memory->budget->usage.limit, own = request->memory->bytes;
    return limit - BD_MIN(own, limit);
}

/* `wanted` is only where a request was stopped, so it asks for more; but not for all of `room`, for which
 * it would have to wait until the server is empty. */
static size_t next_guess(size_t wanted, size_t room)
{
    return wanted + BD_MIN(wanted, (room - wanted) / 2);
}

void bd_request_limit_reply(bd_request *request, size_t peak_bytes)
{
    size_t room = room_alone(request), beside_run = room - BD_MIN(peak_bytes, room);
    request->reply_bytes = BD_MIN(request->reply_bytes, beside_run - beside_run / 4);
}

static void refuse_for_good(bd_request *member, const char *what, size_t bytes)
{
    bd_error_set(&member->error, BD_TOO_LARGE, "%s needs over %zu bytes of memory, but max_memory is %zu",
                 what, member->memory->bytes + bytes, (size_t)member->memory->budget->usage.limit);
}

/* A batch does not tell which member took the memory, so only one that ran alone learns what it needs. */
static void recover_from_run(bd_request *member, const nd_meter *meter, bool ran_alone)
{
    bd_reservation_drop_reply(member->memory);
    size_t room = room_alone(member);
    if (ran_alone && meter->wanted > room && meter->is_frugal) {
        refuse_for_good(member, "the request", meter->wanted);
        return;
    }
    member->entry.next_peak_bytes =
        ran_alone && meter->wanted <= room ? next_guess(meter->wanted, room) : member->peak_bytes;
    bd_request_limit_reply(member, member->entry.next_peak_bytes);
    member->entry.runs_again = true;
}

/* `output_bytes` are the member's own, or 0 if it shares them with others. */
static void recover_from_reply(bd_request *member, const nd_meter *meter, size_t output_bytes)
{
    bd_reservation_drop_reply(member->memory);
    size_t room = room_alone(member);
    if (meter->wanted + output_bytes > room) {
        refuse_for_good(member, "the reply", meter->wanted + output_bytes);
        return;
    }
    size_t beside_run = room - BD_MIN(member->peak_bytes, room);
    member->reply_bytes = BD_MIN(next_guess(meter->wanted, room - output_bytes), beside_run);
    member->entry.next_peak_bytes = member->peak_bytes;
    member->entry.runs_again = true;
}

static void release_outputs(const bd_dispatch *dispatch, bd_request *member)
{
    for (size_t i = 0; i < dispatch->batch.runner->output_count; i++)
        nd_release(&member->outputs[i]);
}

/* Whatever its status says, a kernel may have left its work unfinished. */
static void recover_from_stop(const bd_dispatch *dispatch, bd_request *member)
{
    if (member->error.status == BD_OK)
        release_outputs(dispatch, member);
    bd_reservation_drop_reply(member->memory);
    member->entry.next_peak_bytes = member->peak_bytes;
    member->entry.runs_again = true;
}

static void write_reply(const bd_dispatch *dispatch, bd_request *member)
{
    nd_meter meter;
    nd_meter_start(&meter, member->reply_bytes, bd_reservation_extend, member->memory);
    member->error.status = member->write_reply(member, &member->error);
    nd_meter_stop(&meter);
    if (member->error.status == BD_OK)
        return;
    release_outputs(dispatch, member);
    if (member->error.status == BD_NO_MEMORY && meter.wanted)
        recover_from_reply(member, &meter, dispatch->batch.count == 1 ? dispatch->memory.bytes : 0);
}

static bd_batch_times compute(bd_dispatch *dispatch)
{
    bd_batch *batch = &dispatch->batch;
    bd_batch_times times = {.start_ns = bd_now_ns()};
    bool is_stacked = bd_batch_stack(batch) == BD_OK;
    times.stacked_ns = bd_now_ns();
    times.stacked_paused_ns = dispatch->yielding.paused_ns;
    if (is_stacked)
        bd_batch_run(batch);
    times.ran_ns = bd_now_ns();
    times.ran_paused_ns = dispatch->yielding.paused_ns - times.stacked_paused_ns;
    if (is_stacked)
        bd_batch_tear(batch);
    times.torn_ns = bd_now_ns();
    return times;
}

/* With the lock let go. Afterwards the batch's memory is that of its outputs. */
static bd_batch_times compute_and_reply(bd_dispatch *dispatch, bool *has_overrun)
{
    bd_batch *batch = &dispatch->batch;
    nd_meter meter;
    nd_meter_start(&meter, dispatch->memory.bytes, bd_run_memory_extend, &dispatch->memory);
    meter.is_frugal = batch->members->entry.reruns > 0 ||
                      dispatch->memory.bytes > dispatch->memory.budget->usage.limit / FRUGAL_PARTS;
    bd_batch_times times = compute(dispatch);
    nd_meter_stop(&meter);
    bd_run_memory_shrink_to(&dispatch->memory, meter.held);
    *has_overrun = meter.wanted > 0;

    for (bd_request *member = batch->members; member; member = member->entry.next) {
        nd_yield();
        if (member->entry.is_stopped && !member->entry.is_cancelled)
            recover_from_stop(dispatch, member);
        else if (member->error.status == BD_NO_MEMORY && meter.wanted)
            recover_from_run(member, &meter, batch->count == 1);
        else if (member->error.status == BD_OK && member->write_reply && !*bd_request_cancellation(member))
            write_reply(dispatch, member);
        else if (member->error.status == BD_OK && member->write_reply)
            bd_error_set(&member->error, BD_CANCELLED, "the client left while the request ran");
    }
    return times;
}

/* Moves the members that must run again back to the queue. False if the batch stopped short for any member.
 */
static bool requeue(bd_dispatch *dispatch)
{
    bool is_whole = true;
    for (bd_request *member = dispatch->batch.members, *next; member; member = next) {
        next = member->entry.next;
        is_whole &= !member->entry.runs_again && member->error.status != BD_CANCELLED;
        if (!member->entry.runs_again)
            continue;
        member->entry.runs_again = false;
        if (*bd_request_cancellation(member)) {
            bd_error_set(&member->error, BD_CANCELLED, "the client left while the request ran");
        } else if (dispatch->queue->is_closed || member->entry.reruns == MOST_RERUNS) {
            bd_error_set(
                &member->error, BD_OVERLOADED,
                "the server is busy: other work holds the part of max_memory that the request needs");
        } else {
            DL_DELETE2(dispatch->batch.members, member, entry.prev, entry.next);
            dispatch->batch.count--;
            bd_queue_run_again(dispatch->queue, member);
        }
    }
    return is_whole;
}

static uint64_t own_ns(const bd_batch_times *times)
{
    return times->torn_ns - times->start_ns - bd_batch_paused_ns(times);
}

static void count(bd_dispatch *dispatch, const bd_batch_times *times, bool is_whole)
{
    bd_queue *queue = dispatch->queue;
    uint64_t executions = queue->stats.execution_count;
    bd_stats_count_batch(&queue->stats, &dispatch->batch, times);
    bd_run_summary run = {times->start_ns, times->torn_ns, bd_batch_paused_ns(times), dispatch->batch.count};
    for (bd_request *member = dispatch->batch.members; member; member = member->entry.next) {
        member->entry.last_run = run;
        if (member->fanout)
            bd_fanout_count_run(member->fanout, member, times);
        bd_queue_forget(queue, member);
    }
    if (is_whole && queue->stats.execution_count > executions) /* a failure may have come at any step */
        bd_speed_estimate_correct(&queue->speed, &dispatch->cost, own_ns(times));
}

void bd_dispatch_run(bd_dispatch *dispatch)
{
    bd_queue *queue = dispatch->queue;
    bd_scheduler *scheduler = queue->scheduler;
    size_t members = dispatch->batch.count;
    /* Charged in advance, or one queue would get every worker that comes free meanwhile. */
    double predicted_ns = bd_speed_estimate_predict_ns(&queue->speed, &dispatch->cost);
    queue->served_ns += predicted_ns;
    queue->running_batches++;
    queue->stats.running += members;
    scheduler->running_batches++;
    if (queue->waiting.first)
        bd_queue_review(queue, bd_now_ns());

    pthread_mutex_unlock(&scheduler->lock);
    bool has_overrun;
    bd_batch_times times = compute_and_reply(dispatch, &has_overrun);
    pthread_mutex_lock(&scheduler->lock);

    bd_yielding_end_watch(&dispatch->yielding);
    if (has_overrun && members > 1)
        queue->most_members = members / 2;
    else if (members == queue->most_members)
        queue->most_members++;
    count(dispatch, &times, requeue(dispatch));
    queue->served_ns += (double)own_ns(&times) - predicted_ns;
    queue->running_batches--;
    queue->stats.running -= members;
    scheduler->running_batches--;
    if (queue->waiting.first)
        bd_queue_review(queue, bd_now_ns());
    pthread_cond_broadcast(&scheduler->finished);
}
