/* Keeps each queue in the scheduler's heaps, so that finding the next thing to do never walks the queues. */
#include <utlist.h>

#include "base/util.h"
#include "batching/state.h"

enum {
    /* On a GPU one batch copies while another computes. More at once would only be smaller. */
    OFFLOADED_BATCHES = 2,
};

/* When a batch should start, if nothing changes: no later than now_ns if it should now. */
static uint64_t start_time(bd_queue *queue, uint64_t now_ns)
{
    const bd_wait_list *waiting = &queue->waiting;
    if (!waiting->first || (queue->policy.is_offloaded && queue->running_batches >= OFFLOADED_BATCHES))
        return BD_NEVER;
    if (now_ns < queue->retry_ns)
        return queue->retry_ns;
    if (queue->policy.max_delay_ns == 0)
        return now_ns;
    const bd_request *next = bd_flows_next(&waiting->flows);
    if (next->entry.reruns > 0 ||
        bd_queue_fullness(queue, &waiting->cost, bd_queue_timeout(queue, next)) >= 1)
        return now_ns;
    if (queue->policy.enough_rows && waiting->cost.rows >= queue->policy.enough_rows)
        return now_ns;
    if (now_ns >= queue->delay_end_ns)
        queue->delay_end_ns = bd_later_by(bd_wait_list_first_arrival(waiting), queue->policy.max_delay_ns);
    return queue->delay_end_ns;
}

static void file(bd_queue *queue, bd_queue_order order, bool belongs, bd_heap_key key)
{
    bd_heap *heap = &queue->scheduler->queues[order];
    if (belongs)
        bd_heap_set(heap, &queue->nodes[order], key);
    else
        bd_heap_remove(heap, &queue->nodes[order]);
}

void bd_queue_set_held(bd_queue *queue, bool is_held)
{
    bd_scheduler *scheduler = queue->scheduler;
    file(queue, BD_HELD, is_held, (bd_heap_key){.order = queue->order});
    if (is_held)
        atomic_store_explicit(&scheduler->has_held, true, memory_order_relaxed);
}

/* Keeps arrivals from taking the memory that a waiting request needs. */
static void file_need(bd_queue *queue)
{
    bd_scheduler *scheduler = queue->scheduler;
    size_t need = queue->waiting.largest_need;
    file(queue, BD_BY_NEED, need > 0, (bd_heap_key){SIZE_MAX - need});
    const bd_heap_node *largest = scheduler->queues[BD_BY_NEED].first;
    atomic_store_explicit(&scheduler->options.budget->promised, largest ? SIZE_MAX - largest->key.rank : 0,
                          memory_order_relaxed);
}

void bd_scheduler_set_alarm(bd_scheduler *scheduler, uint64_t at_ns)
{
    if (at_ns >= scheduler->alarm_ns)
        return;
    scheduler->alarm_ns = at_ns;
    pthread_cond_signal(&scheduler->alarm);
}

static void file_alarm(bd_queue *queue, uint64_t at_ns)
{
    file(queue, BD_BY_ALARM, at_ns != BD_NEVER, (bd_heap_key){at_ns});
    bd_scheduler_set_alarm(queue->scheduler, at_ns);
}

bool bd_queue_file(bd_queue *queue, uint64_t now_ns)
{
    uint64_t start_ns = start_time(queue, now_ns);
    bool is_ready = start_ns <= now_ns;
    const bd_flow *lightest = is_ready ? bd_flows_lightest(&queue->waiting.flows)->entry.ticket->flow : NULL;
    uint64_t rank = is_ready ? bd_flow_rank(lightest) : BD_NO_PRIORITY_RANK;
    double load_ns = is_ready ? bd_speed_estimate_work_ns(&queue->speed, bd_flow_load(lightest)) : 0;
    file(queue, BD_BY_SERVICE, is_ready, (bd_heap_key){0, queue->served_ns, queue->order});
    file(queue, BD_BY_LENGTH, is_ready, (bd_heap_key){0, load_ns, queue->order});
    file(queue, BD_BY_URGENCY, rank != BD_NO_PRIORITY_RANK,
         (bd_heap_key){rank, queue->served_ns, queue->order});
    file_alarm(queue, BD_MIN(bd_wait_list_first_deadline(&queue->waiting), is_ready ? BD_NEVER : start_ns));
    file_need(queue);
    if (!is_ready)
        bd_queue_set_held(queue, false);
    if (!queue->waiting.first && queue->prev_blocked) {
        DL_DELETE2(queue->scheduler->blocked, queue, prev_blocked, next_blocked);
        queue->prev_blocked = NULL;
    }
    return is_ready;
}

void bd_queue_refuse(bd_queue *queue, bd_request *request)
{
    bd_wait_list_set_deadline(&queue->waiting, request, 0);
    file_alarm(queue, 0);
}

bd_queue *bd_scheduler_first(const bd_scheduler *scheduler, bd_queue_order order)
{
    return bd_heap_first_at(&scheduler->queues[order],
                            offsetof(bd_queue, nodes) + order * sizeof(bd_heap_node));
}

void bd_queue_pass(bd_queue *queue, bd_queue_order order, bd_queue **passed)
{
    file(queue, order, false, (bd_heap_key){0});
    LL_PREPEND2(*passed, queue, next_passed);
}

void bd_queues_restore(bd_queue *passed, uint64_t now_ns)
{
    for (; passed; passed = passed->next_passed)
        bd_queue_file(passed, now_ns);
}
