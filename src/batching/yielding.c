/* Has a long batch pause at its yield points, while its worker runs batches that are much shorter or more
 * urgent. Those run on top of it and never wait, so it resumes as soon as they end. */
#include <math.h>
#include <sched.h>
#include <utlist.h>

#include "base/util.h"
#include "batching/state.h"
#include "core/profiler/record.h"

enum {
    MOST_PAUSED = 3,       /* batches on one worker's stack */
    MOST_QUEUES = 8,       /* that one search tries for each reason */
    LOOK_NS = 500000,      /* between a batch's searches, which take the scheduler's lock */
    SMALL_BYTES = 4 << 20, /* of values, which could not make a short batch's replies take long */
};

/* How long an interruption may be, as a multiple of the batch that it interrupts. */
static const double SHORT_LENGTH = 0.25, URGENT_LENGTH = 2;

/* A batch may pause for as long as it has run, and this part of its length more. */
static const double HEAD_START = 0.5;

/* Past that, it still pauses for this part of the time that it has run, but only for what is so much shorter
 * than its longest pause. So a light request does not pay for the pause that a heavier one has had. */
static const double BRIEF_SHARE = 0.5, BRIEF_LENGTH = 0.125;

/* An interruption whose length depends on its data is stopped, and runs again in its turn, after so many
 * times the length that it was allowed. */
static const double OVERRUN = 4, LEAST_OVERRUN_NS = 100e6;

static uint64_t own_ns(const bd_dispatch *dispatch, uint64_t now_ns)
{
    return now_ns - dispatch->yielding.start_ns - dispatch->yielding.paused_ns;
}

/* A prediction can be far too low, as for a model with a loop. */
static double length_ns(const bd_dispatch *dispatch, uint64_t now_ns)
{
    return fmax(dispatch->yielding.predicted_ns, (double)own_ns(dispatch, now_ns));
}

/* The longest pause that its past ones leave room for: INFINITY within its allowance, and 0 for none. */
static double affordable_ns(const bd_dispatch *dispatch, uint64_t now_ns)
{
    const bd_yielding *yielding = &dispatch->yielding;
    double length = length_ns(dispatch, now_ns), own = (double)own_ns(dispatch, now_ns);
    if (length < BD_LONG_BATCH_NS)
        return 0;
    if ((double)yielding->paused_ns <= own + HEAD_START * length)
        return INFINITY;
    return (double)yielding->brief_ns <= BRIEF_SHARE * own ? BRIEF_LENGTH * (double)yielding->longest_pause_ns
                                                           : 0;
}

static double allowed_ns(const bd_dispatch *paused, bd_queue_order reason, uint64_t now_ns)
{
    double multiple = reason == BD_BY_URGENCY ? URGENT_LENGTH : SHORT_LENGTH;
    return fmin(multiple * length_ns(paused, now_ns), affordable_ns(paused, now_ns));
}

/* Within a model, a request is short only beside callers that ask for much more. Otherwise each of many equal
 * callers would interrupt the others' batch, and nothing would be batched. */
static bd_interruption terms_for(const bd_dispatch *paused, const bd_queue *queue, bd_queue_order reason,
                                 double most_ns)
{
    if (reason == BD_BY_URGENCY)
        return (bd_interruption){true, paused->rank - 1, INFINITY, most_ns};
    bd_interruption terms = {false, BD_NO_PRIORITY_RANK, .most_ns = most_ns};
    terms.most_load = terms.most_ns / bd_speed_estimate_ns_per_work(&queue->speed);
    if (queue == paused->queue) {
        terms.most_rank = paused->rank;
        terms.most_load = fmin(terms.most_load, bd_queue_light_load(queue, paused->yielding.mean_load));
    }
    return terms;
}

static bool find_interruption(const bd_dispatch *paused, bd_queue_order reason, uint64_t now_ns,
                              bd_dispatch *found)
{
    double most_ns = allowed_ns(paused, reason, now_ns);
    bd_queue *passed = NULL, *queue;
    bool is_found = false;
    for (int i = 0; i < MOST_QUEUES && (queue = bd_scheduler_first(paused->yielding.scheduler, reason));
         i++) {
        bd_heap_key key = queue->nodes[reason].key;
        if (reason == BD_BY_URGENCY ? key.rank >= paused->rank : key.value > most_ns)
            break;
        bd_interruption terms = terms_for(paused, queue, reason, most_ns);
        is_found = bd_queue_seal_interruption(queue, &terms, now_ns, found);
        if (is_found)
            break;
        bd_queue_pass(queue, reason, &passed);
    }
    bd_queues_restore(passed, now_ns);
    return is_found;
}

static void watch(bd_dispatch *dispatch, double most_ns)
{
    bd_yielding *yielding = &dispatch->yielding;
    yielding->stop_ns = bd_now_ns() + (uint64_t)fmin(fmax(OVERRUN * most_ns, LEAST_OVERRUN_NS), 0x1p62);
    yielding->members = dispatch->batch.members;
    DL_APPEND(yielding->scheduler->watched, yielding);
    bd_scheduler_set_alarm(yielding->scheduler, yielding->stop_ns);
}

void bd_yielding_end_watch(bd_yielding *yielding)
{
    if (BD_TAKE(yielding->members))
        DL_DELETE(yielding->scheduler->watched, yielding);
}

/* The members of a fan-out are left to run, as the length of a text bounds its time. */
uint64_t bd_scheduler_stop_overdue(bd_scheduler *scheduler)
{
    uint64_t now_ns = bd_now_ns(), next_ns = BD_NEVER;
    for (const bd_yielding *yielding = scheduler->watched; yielding; yielding = yielding->next) {
        if (yielding->stop_ns > now_ns)
            next_ns = BD_MIN(next_ns, yielding->stop_ns);
        else
            for (bd_request *member = yielding->members; member; member = member->entry.next)
                member->entry.is_stopped = !member->fanout;
    }
    return next_ns;
}

static void run_on(bd_dispatch *dispatch, int depth, double most_ns);

/* False if nothing that waits may interrupt the batch now. */
static bool run_interruption(bd_dispatch *paused, uint64_t *now_ns)
{
    bd_yielding *yielding = &paused->yielding;
    BD_LOCK(&yielding->scheduler->lock);
    uint64_t start_ns = bd_scheduler_expire(yielding->scheduler, BD_OWN_THREAD);
    bd_dispatch dispatch;
    bool is_short = find_interruption(paused, BD_BY_LENGTH, start_ns, &dispatch);
    if (!is_short && !find_interruption(paused, BD_BY_URGENCY, start_ns, &dispatch))
        return false;
    bool is_brief = isfinite(affordable_ns(paused, start_ns));
    run_on(&dispatch, yielding->depth + 1,
           allowed_ns(paused, is_short ? BD_BY_LENGTH : BD_BY_URGENCY, start_ns));
    *now_ns = bd_now_ns();
    yielding->paused_ns += *now_ns - start_ns;
    yielding->brief_ns += is_brief ? *now_ns - start_ns : 0;
    yielding->longest_pause_ns = BD_MAX(yielding->longest_pause_ns, *now_ns - start_ns);
    if (!yielding->is_counted) {
        paused->queue->stats.yields.count++;
        paused->queue->stats.yields.ns += *now_ns - start_ns;
    }
    return true;
}

static void yield(nd_yielder *yielder, uint64_t now_ns)
{
    bd_dispatch *dispatch = (bd_dispatch *)((char *)yielder - offsetof(bd_dispatch, yielding.yielder));
    nd_profiler_pause pause = nd_profiler_suspend();
    /* With every core busy, the loop that was woken to send the replies would wait for the kernel's next
     * tick. */
    while (affordable_ns(dispatch, now_ns) > 0 && run_interruption(dispatch, &now_ns))
        sched_yield();
    nd_profiler_resume(&pause);
    yielder->next_ns = now_ns + LOOK_NS;
}

/* A GPU would stand idle while its batch paused, and its batches are short. */
static bool is_willing(const bd_dispatch *dispatch)
{
    const bd_batch_cost *cost = &dispatch->cost;
    bool is_short = dispatch->yielding.predicted_ns < BD_LONG_BATCH_NS && cost->incomplete_count == 0 &&
                    cost->peak_bytes <= SMALL_BYTES && dispatch->queue->speed.ns_per_work > 0;
    return !is_short && !dispatch->queue->policy.is_offloaded && dispatch->yielding.depth < MOST_PAUSED;
}

/* With `depth` batches paused beneath it, the last of which has allowed it `most_ns`. */
static void run_on(bd_dispatch *dispatch, int depth, double most_ns)
{
    bd_scheduler *scheduler = dispatch->queue->scheduler;
    dispatch->yielding = (bd_yielding){
        .yielder.yield = yield,
        .scheduler = scheduler,
        .depth = depth,
        .predicted_ns = bd_speed_estimate_predict_ns(&dispatch->queue->speed, &dispatch->cost),
        .mean_load = dispatch->total_load / (double)dispatch->batch.count,
    };
    if (depth > 0 && dispatch->cost.incomplete_count > 0)
        watch(dispatch, most_ns);
    if (is_willing(dispatch)) {
        dispatch->yielding.start_ns = bd_now_ns();
        nd_yielder_set(&dispatch->yielding.yielder);
    }
    bd_scheduler_run(scheduler, dispatch, BD_OWN_THREAD);
    nd_yielder_set(NULL);
}

void bd_dispatch_run_yielding(bd_dispatch *dispatch)
{
    run_on(dispatch, 0, INFINITY);
}
