/* Has a long batch pause at its yield points, while its worker runs batches that are much shorter or more
 * urgent. Those run on top of it and never wait, so it resumes as soon as they end. */
#include <math.h>
#include <sched.h>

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

static uint64_t own_ns(const bd_dispatch *dispatch, uint64_t now_ns)
{
    return now_ns - dispatch->yielding.start_ns - dispatch->yielding.paused_ns;
}

/* A prediction can be far too low, as for a model with a loop. */
static double length_ns(const bd_dispatch *dispatch, uint64_t now_ns)
{
    return fmax(dispatch->yielding.predicted_ns, (double)own_ns(dispatch, now_ns));
}

static bool may_pause(const bd_dispatch *dispatch, uint64_t now_ns)
{
    double length = length_ns(dispatch, now_ns);
    return length >= BD_LONG_BATCH_NS &&
           (double)dispatch->yielding.paused_ns <= (double)own_ns(dispatch, now_ns) + HEAD_START * length;
}

/* Within a model, a request is short only beside callers that ask for much more. Otherwise each of many equal
 * callers would interrupt the others' batch, and nothing would be batched. */
static bd_interruption terms_for(const bd_dispatch *paused, const bd_queue *queue, bd_queue_order reason,
                                 double length)
{
    if (reason == BD_BY_URGENCY)
        return (bd_interruption){true, paused->rank - 1, INFINITY, URGENT_LENGTH * length};
    bd_interruption terms = {false, BD_NO_PRIORITY_RANK, .most_ns = SHORT_LENGTH * length};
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
    double length = length_ns(paused, now_ns);
    bd_queue *passed = NULL, *queue;
    bool is_found = false;
    for (int i = 0; i < MOST_QUEUES && (queue = bd_scheduler_first(paused->yielding.scheduler, reason));
         i++) {
        bd_heap_key key = queue->nodes[reason].key;
        if (reason == BD_BY_URGENCY ? key.rank >= paused->rank : key.value > SHORT_LENGTH * length)
            break;
        bd_interruption terms = terms_for(paused, queue, reason, length);
        is_found = bd_queue_seal_interruption(queue, &terms, now_ns, found);
        if (is_found)
            break;
        bd_queue_pass(queue, reason, &passed);
    }
    bd_queues_restore(passed, now_ns);
    return is_found;
}

/* False if nothing that waits may interrupt the batch now. */
static bool run_interruption(bd_dispatch *paused, uint64_t *now_ns)
{
    bd_yielding *yielding = &paused->yielding;
    BD_LOCK(&yielding->scheduler->lock);
    uint64_t start_ns = bd_scheduler_expire(yielding->scheduler, BD_OWN_THREAD);
    bd_dispatch dispatch;
    if (!find_interruption(paused, BD_BY_LENGTH, start_ns, &dispatch) &&
        !find_interruption(paused, BD_BY_URGENCY, start_ns, &dispatch))
        return false;
    bd_dispatch_run_yielding(&dispatch, yielding->depth + 1);
    *now_ns = bd_now_ns();
    yielding->paused_ns += *now_ns - start_ns;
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
    while (may_pause(dispatch, now_ns) && run_interruption(dispatch, &now_ns))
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

void bd_dispatch_run_yielding(bd_dispatch *dispatch, int depth)
{
    bd_scheduler *scheduler = dispatch->queue->scheduler;
    dispatch->yielding = (bd_yielding){
        .yielder.yield = yield,
        .scheduler = scheduler,
        .depth = depth,
        .predicted_ns = bd_speed_estimate_predict_ns(&dispatch->queue->speed, &dispatch->cost),
        .mean_load = dispatch->total_load / (double)dispatch->batch.count,
    };
    if (is_willing(dispatch)) {
        dispatch->yielding.start_ns = bd_now_ns();
        nd_yielder_set(&dispatch->yielding.yielder);
    }
    bd_scheduler_run(scheduler, dispatch, BD_OWN_THREAD);
    nd_yielder_set(NULL);
}
