#include <signal.h>
#include <string.h>

#include "base/clock.h"
#include "base/util.h"
#include "batching/state.h"

/* However many tiny batches there are, one flush keeps its loop from the sockets no longer than this. */
static const uint64_t FLUSH_NS = BD_NS_PER_MS;

void bd_scheduler_post(bd_scheduler *scheduler)
{
    if (scheduler->is_posted)
        return;
    scheduler->is_posted = true;
    scheduler->task_count++;
    nd_workers_submit(&scheduler->task);
}

/* Calls the observers with the lock let go. Any queue may be gone afterwards. `outputs` is NULL, or the
 * memory that they are done with by then. */
static void notify(bd_scheduler *scheduler, bd_batch *ended, bd_run_memory *outputs, bd_thread_kind thread)
{
    pthread_mutex_unlock(&scheduler->lock);
    bd_batch_notify(ended);
    if (outputs)
        bd_run_memory_shrink_to(outputs, 0);
    if (thread == BD_OWN_THREAD && scheduler->options.after_observers)
        scheduler->options.after_observers(scheduler->options.context);
    pthread_mutex_lock(&scheduler->lock);
}

void bd_scheduler_run(bd_scheduler *scheduler, bd_dispatch *dispatch, bd_thread_kind thread)
{
    bd_dispatch_run(dispatch);
    dispatch->yielding.is_counted = true;
    notify(scheduler, &dispatch->batch, &dispatch->memory, thread);
    if (scheduler->lacks_memory) {
        scheduler->lacks_memory = false;
        bd_scheduler_post(scheduler);
    }
}

static uint64_t first_alarm(const bd_scheduler *scheduler)
{
    const bd_heap_node *first = scheduler->queues[BD_BY_ALARM].first;
    return first ? first->key.rank : BD_NEVER;
}

uint64_t bd_scheduler_expire(bd_scheduler *scheduler, bd_thread_kind thread)
{
    for (;;) {
        uint64_t now_ns = bd_now_ns();
        bd_batch ended = {0};
        while (first_alarm(scheduler) <= now_ns) {
            bd_queue *queue = bd_scheduler_first(scheduler, BD_BY_ALARM);
            bd_queue_expire(queue, now_ns, &ended);
            if (bd_queue_file(queue, now_ns))
                bd_scheduler_post(scheduler);
        }
        if (ended.count == 0)
            return now_ns;
        notify(scheduler, &ended, NULL, thread);
    }
}

/* Tries the ready queue that has had the least worker time. One that waits for running batches to end is
 * passed, but only by batches that could not make it wait any longer, even if every worker ran one. */
static bool find_batch(bd_scheduler *scheduler, uint64_t now_ns, bd_dispatch *dispatch)
{
    size_t most_bytes = SIZE_MAX;
    bd_fit fit = BD_FITS_LATER;
    bd_queue *passed = NULL, *queue;
    while ((queue = bd_scheduler_first(scheduler, BD_BY_SERVICE)) &&
           (fit = bd_queue_seal(queue, most_bytes, now_ns, dispatch)) == BD_FITS_LATER) {
        scheduler->lacks_memory = true;
        bd_queue_pass(queue, BD_BY_SERVICE, &passed);
        size_t beside = bd_budget_room_beside(scheduler->options.budget, queue->waiting.largest_need);
        most_bytes = BD_MIN(most_bytes, beside / (size_t)nd_workers_count());
    }
    if (bd_scheduler_first(scheduler, BD_BY_SERVICE))
        bd_scheduler_post(scheduler);
    bd_queues_restore(passed, now_ns);
    return fit == BD_FITS;
}

static void work(nd_task *task)
{
    bd_scheduler *scheduler = (bd_scheduler *)((char *)task - offsetof(bd_scheduler, task));
    BD_LOCK(&scheduler->lock);
    uint64_t now_ns = bd_scheduler_expire(scheduler, BD_OWN_THREAD);
    scheduler->is_posted = false;
    bd_dispatch dispatch;
    if (find_batch(scheduler, now_ns, &dispatch)) {
        scheduler->served_ns = BD_MAX(scheduler->served_ns, dispatch.queue->served_ns);
        bd_dispatch_run_yielding(&dispatch);
    }
    scheduler->task_count--;
    pthread_cond_broadcast(&scheduler->finished);
}

void bd_scheduler_flush(bd_scheduler *scheduler)
{
    if (!atomic_load_explicit(&scheduler->has_held, memory_order_relaxed))
        return;
    BD_LOCK(&scheduler->lock);
    uint64_t now_ns = bd_scheduler_expire(scheduler, BD_CALLERS_THREAD), until_ns = now_ns + FLUSH_NS;
    for (bd_queue *queue; (queue = bd_scheduler_first(scheduler, BD_HELD));) {
        bd_dispatch dispatch;
        if (now_ns < until_ns && bd_batch_cost_is_tiny(&queue->waiting.cost, &queue->speed) &&
            bd_queue_seal(queue, SIZE_MAX, now_ns, &dispatch) == BD_FITS) {
            bd_scheduler_run(scheduler, &dispatch, BD_CALLERS_THREAD);
            now_ns = bd_scheduler_expire(scheduler, BD_CALLERS_THREAD);
        } else {
            bd_queue_set_held(queue, false);
            bd_scheduler_post(scheduler);
        }
    }
    atomic_store_explicit(&scheduler->has_held, false, memory_order_relaxed);
}

static void *keep_time(void *argument)
{
    bd_scheduler *scheduler = argument;
    BD_LOCK(&scheduler->lock);
    while (bd_scheduler_expire(scheduler, BD_OWN_THREAD), !scheduler->is_stopping) {
        uint64_t stop_ns = bd_scheduler_stop_overdue(scheduler);
        scheduler->alarm_ns = BD_MIN(first_alarm(scheduler), stop_ns);
        bd_wait_until(&scheduler->alarm, &scheduler->lock, scheduler->alarm_ns);
    }
    return NULL;
}

/* Returns an errno value. Signals are for the main thread, so the new one starts with all blocked. */
static int start_timer(bd_scheduler *scheduler)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int failure = pthread_create(&scheduler->timer, NULL, keep_time, scheduler);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return failure;
}

bd_status bd_scheduler_new(const bd_scheduler_options *options, bd_scheduler **out, bd_error *err)
{
    BD_AUTO_FREE bd_scheduler *scheduler = malloc(sizeof *scheduler);
    if (!scheduler)
        return bd_no_memory(err);
    *scheduler = (bd_scheduler){
        .options = *options,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .task.run = work,
        .finished = PTHREAD_COND_INITIALIZER,
        .alarm = PTHREAD_COND_INITIALIZER,
        .alarm_ns = BD_NEVER,
    };
    int failure = start_timer(scheduler);
    if (failure)
        return bd_fail(err, BD_INTERNAL, "cannot start the scheduler's thread: %s", strerror(failure));
    *out = BD_TAKE(scheduler);
    return BD_OK;
}

void bd_scheduler_free(bd_scheduler *scheduler)
{
    if (!scheduler)
        return;
    pthread_mutex_lock(&scheduler->lock);
    scheduler->is_stopping = true;
    pthread_cond_signal(&scheduler->alarm);
    while (scheduler->task_count > 0)
        pthread_cond_wait(&scheduler->finished, &scheduler->lock);
    pthread_mutex_unlock(&scheduler->lock);
    pthread_join(scheduler->timer, NULL);
    pthread_cond_destroy(&scheduler->alarm);
    pthread_cond_destroy(&scheduler->finished);
    pthread_mutex_destroy(&scheduler->lock);
    free(scheduler);
}
