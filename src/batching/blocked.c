/* Requests that wait for memory which other requests hold: how long they may, and what ends a deadlock. */
#include "base/clock.h"
#include "base/util.h"
#include "batching/state.h"

/* Whoever frees the memory that a blocked request waits for does not know of it, so the queue looks again. */
const uint64_t BD_RETRY_NS = 2 * BD_NS_PER_MS;

/* By then any other request that could start has had its chance: with idle workers, and with busy ones. */
static const uint64_t DEADLOCK_NS = 50 * BD_NS_PER_MS, BUSY_DEADLOCK_NS = BD_NS_PER_S;

/* Past this it is blocked by clients that neither send nor read, and its caller should go elsewhere. */
static const uint64_t MOST_BLOCKED_NS = 10 * BD_NS_PER_S;

static void refuse(bd_queue *queue, bd_request *request, const char *holders)
{
    request->entry.blocked_by = holders;
    bd_queue_refuse(queue, request);
}

typedef struct waiters {
    size_t bytes;        /* that they hold */
    bd_request *largest; /* the one that holds most, and the latest of equals */
    bd_queue *queue;     /* its queue */
} waiters;

/* Those in all queues that have been blocked too, but for the members of one reservation. */
static waiters other_waiters(bd_scheduler *scheduler, const bd_reservation *own)
{
    waiters found = {0};
    uint64_t walk = ++scheduler->walk_count;
    for (bd_queue *queue = scheduler->blocked; queue; queue = queue->next_blocked) {
        for (bd_request *request = queue->waiting.first; request; request = request->entry.next) {
            if (!request->entry.blocked_at_ns || request->memory == own ||
                (request->fanout && request->fanout->last_walk == walk))
                continue;
            if (request->fanout)
                request->fanout->last_walk = walk;
            found.bytes += request->memory->bytes;
            if (!found.largest || request->memory->bytes >= found.largest->memory->bytes) {
                found.largest = request;
                found.queue = queue;
            }
        }
    }
    return found;
}

/* Requests that arrive together can each hold the inputs that leave the others no room to run. */
static void break_deadlock(bd_scheduler *scheduler, const bd_request *request)
{
    waiters others = other_waiters(scheduler, request->memory);
    if (others.largest && !bd_budget_could_fit(request->memory, bd_request_need(request), others.bytes))
        refuse(others.queue, others.largest, "other waiting requests");
}

void bd_queue_note_blocked(bd_queue *queue, bd_request *request, bd_fit fit, bool is_first, uint64_t now_ns)
{
    /* While a batch runs, the memory may be its members'. */
    bool is_idle = queue->scheduler->running_batches == 0;
    if (is_idle || fit == BD_STALLED)
        request->entry.blocked_ns += BD_MIN(now_ns - BD_MIN(queue->search_ns, now_ns), 10 * BD_RETRY_NS);
    if (request->entry.blocked_ns >= MOST_BLOCKED_NS)
        refuse(queue, request, "unread replies and unfinished uploads");
    else if (is_first && (is_idle ? request->entry.blocked_ns >= DEADLOCK_NS
                                  : now_ns - request->entry.blocked_at_ns >= BUSY_DEADLOCK_NS))
        break_deadlock(queue->scheduler, request);
}
