/* src/batching/state.h: what the queue, the scheduler and a dispatch share. Private to this folder.
 *
 * The scheduler's one lock covers every queue, so joining a batch and sealing it cannot cross. It is
 * never held while a batch runs or an observer is called. */
#pragma once

#include <pthread.h>

#include "base/lock.h"
#include "batching/fanout.h"
#include "batching/wait_list.h"
#include "core/threads/workers.h"
#include "core/threads/yield.h"

/* The scheduler's heaps of queues. The first three hold only those that are ready to start a batch. */
typedef enum bd_queue_order {
    BD_BY_SERVICE, /* least worker time first */
    BD_BY_LENGTH,  /* by the time that its lightest caller asks for */
    BD_BY_URGENCY, /* those with a request that has a priority */
    BD_BY_ALARM,   /* by when a deadline passes or a batch should start */
    BD_BY_NEED,    /* by the memory that one request waits for, most first */
    BD_HELD,       /* those that hold requests back for bd_scheduler_flush */
    BD_QUEUE_ORDERS,
} bd_queue_order;

struct bd_scheduler {
    bd_scheduler_options options;
    pthread_mutex_t lock;
    bd_heap queues[BD_QUEUE_ORDERS]; /* an idle model is in none */
    bd_queue *blocked;               /* those with requests that have been blocked from memory */
    uint64_t last_order;
    double served_ns; /* of the queue that was served last, before its dispatch */
    int running_batches;
    uint64_t walk_count;  /* of walks along the blocked queues to add up what waits */
    atomic_bool has_held; /* some queue may be in BD_HELD */

    /* One task stands for all ready queues. The worker that starts it posts it again if more is ready,
     * so a batch is sealed only when a worker is there to run it. */
    nd_task task;
    bool is_posted;
    bool lacks_memory;       /* so it is posted again when a batch ends */
    size_t task_count;       /* posted or running */
    pthread_cond_t finished; /* a batch or a task */

    /* A thread of its own, so that deadlines hold while every worker and loop is busy. */
    pthread_t timer;
    pthread_cond_t alarm;
    uint64_t alarm_ns;
    bool is_stopping;
    struct bd_yielding *watched; /* the interruptions that it stops if they run for too long */

    bd_flow_table flows;
};

struct bd_queue {
    bd_scheduler *scheduler;
    bd_heap_node nodes[BD_QUEUE_ORDERS];
    uint64_t order; /* in which queues began to wait, which breaks ties */
    bd_queue *prev_blocked, *next_blocked, *next_passed;
    bd_runner runner;
    bd_batch_policy policy;
    bd_wait_list waiting;
    bd_speed_estimate speed;
    double served_ns;      /* worker time that it has had; the ready queue with the least goes next */
    uint64_t delay_end_ns; /* no request has waited max_delay before this */
    uint64_t retry_ns;     /* 0, or when to look again at requests that are all blocked from memory */
    uint64_t search_ns;    /* when they were last looked at */
    size_t most_members;   /* halved when a batch outgrows its memory, and then raised one by one */
    bd_account account;
    int running_batches;
    bool is_closed;
    int feeding_fanouts; /* started, and not yet done */
    bd_stats stats;
};

/* A batch's state for pausing. All zeros never pauses. */
typedef struct bd_yielding {
    nd_yielder yielder;
    bd_scheduler *scheduler;
    int depth; /* how many batches are paused beneath it */
    double predicted_ns, mean_load;
    uint64_t start_ns, paused_ns;
    uint64_t longest_pause_ns, brief_ns; /* the second is for pauses beyond its allowance */
    bool is_counted;                     /* its observers run, so its queue may be gone */

    /* While it is watched. */
    uint64_t stop_ns;
    bd_request *members;
    struct bd_yielding *prev, *next;
} bd_yielding;

/* A batch from when it is sealed until it is counted. */
typedef struct bd_dispatch {
    bd_queue *queue;
    bd_batch batch;
    bd_batch_cost cost;
    bd_run_memory memory;
    uint64_t rank;                 /* of its most urgent member */
    double least_load, total_load; /* of its members' flows */
    bd_yielding yielding;
} bd_dispatch;

/* What a batch must be to interrupt another. */
typedef struct bd_interruption {
    bool is_urgent; /* requests join it in their turns; otherwise the lightest flows go first */
    uint64_t most_rank;
    double most_load, most_ns;
} bd_interruption;

/* A shorter batch keeps nobody waiting long enough to matter. */
#define BD_LONG_BATCH_NS 3e6

static inline uint64_t bd_later_by(uint64_t time_ns, uint64_t duration_ns)
{
    return time_ns + (duration_ns < BD_NEVER - time_ns ? duration_ns : BD_NEVER - time_ns);
}

/* The greatest load that counts as much lighter than `load`. None does in a queue that is told to wait for
 * company. */
static inline double bd_queue_light_load(const bd_queue *queue, double load)
{
    return queue->policy.max_delay_ns ? 0 : load / 8;
}

/* All of these need the lock. */

/* Opens a ticket for `count` members and gives it a place, which in a full queue is the heaviest caller's.
 * Fails if the queue is closed, or there is no such place. */
BD_MUST_USE bd_status bd_queue_take_place(bd_queue *queue, bd_ticket *ticket, bd_sender sender,
                                          uint64_t priority, size_t count, bd_error *err);

/* The shorter of the request's and the queue's; 0 if neither has one. */
uint64_t bd_queue_timeout(const bd_queue *queue, const bd_request *request);

/* For an accepted request that neither waits nor will run any more. */
void bd_queue_forget(bd_queue *queue, bd_request *request);

/* Has the timer's thread end a waiting request at once. Its entry says why. */
void bd_queue_refuse(bd_queue *queue, bd_request *request);

/* Fails a fan-out that has lost its place. */
void bd_fanout_displace(bd_fanout *fanout, const bd_error *err);

/* How many batches a cost would fill, for requests that may wait timeout_ns. */
double bd_queue_fullness(const bd_queue *queue, const bd_batch_cost *cost, uint64_t timeout_ns);

/* Moves a waiting request, whose error is set, to *ended without running it. Review the queue afterwards. */
void bd_queue_drop(bd_queue *queue, bd_request *request, uint64_t now_ns, bd_batch *ended);

void bd_fanout_count_run(bd_fanout *fanout, const bd_request *member, const bd_batch_times *times);

/* Brings the queue's places in the heaps up to date, and the alarm and the promised memory with them. Returns
 * whether it is ready. */
bool bd_queue_file(bd_queue *queue, uint64_t now_ns);

/* Files it, and tells the workers if that has made it ready. */
void bd_queue_review(bd_queue *queue, uint64_t now_ns);

void bd_queue_set_held(bd_queue *queue, bool is_held);

/* NULL if the heap is empty. */
bd_queue *bd_scheduler_first(const bd_scheduler *scheduler, bd_queue_order order);

/* Moves a queue from one heap to a list, for a search to look past it. Restore the list before unlocking. */
void bd_queue_pass(bd_queue *queue, bd_queue_order order, bd_queue **passed);
void bd_queues_restore(bd_queue *passed, uint64_t now_ns);

/* Moves the requests that are past their deadline to *ended, for the caller to notify. */
void bd_queue_expire(bd_queue *queue, uint64_t now_ns, bd_batch *ended);

/* Takes a batch from a queue that is not empty, passing over the requests that are blocked from memory. It
 * has members only on BD_FITS, and starts with no more than `most_bytes`. After BD_BLOCKED the queue is not
 * ready for BD_RETRY_NS. */
bd_fit bd_queue_seal(bd_queue *queue, size_t most_bytes, uint64_t now_ns, bd_dispatch *dispatch);

/* Takes a batch that meets the terms and fits in memory at once. False, with nothing changed, if there is
 * none. */
bool bd_queue_seal_interruption(bd_queue *queue, const bd_interruption *terms, uint64_t now_ns,
                                bd_dispatch *dispatch);

bd_dispatch bd_dispatch_new(bd_queue *queue, size_t most_bytes);

/* Has the request leave the wait list, if it is there, and join the batch, if there is memory for it. */
bd_fit bd_dispatch_add(bd_dispatch *dispatch, bd_request *request);

extern const uint64_t BD_RETRY_NS;

/* For a request that is BD_BLOCKED or BD_STALLED. Refuses it after too long. If it `is_first` of those in its
 * queue, it also breaks a deadlock by refusing another. */
void bd_queue_note_blocked(bd_queue *queue, bd_request *request, bd_fit fit, bool is_first, uint64_t now_ns);

/* Puts a request whose run was cut short back at the front. */
void bd_queue_run_again(bd_queue *queue, bd_request *request);

/* Lowers a guess at a reply that would leave a request no room for a run of `peak_bytes`. */
void bd_request_limit_reply(bd_request *request, size_t peak_bytes);

/* Has the next free worker look at the queues. */
void bd_scheduler_post(bd_scheduler *scheduler);

/* Runs a sealed batch and writes its replies with the lock let go, and counts it. */
void bd_dispatch_run(bd_dispatch *dispatch);

typedef enum bd_thread_kind {
    BD_CALLERS_THREAD,
    BD_OWN_THREAD, /* a worker or the timer */
} bd_thread_kind;

/* Does that and calls its observers, after which its queue may be gone. */
void bd_scheduler_run(bd_scheduler *scheduler, bd_dispatch *dispatch, bd_thread_kind thread);

/* The same on a worker with no batch paused. A long batch pauses for others. */
void bd_dispatch_run_yielding(bd_dispatch *dispatch);

/* Stops the interruptions that are past their time. Returns when the next will be, or BD_NEVER. */
uint64_t bd_scheduler_stop_overdue(bd_scheduler *scheduler);

/* Before the batch's members change. Accepts one that is not watched. */
void bd_yielding_end_watch(bd_yielding *yielding);

/* Has the timer's thread wake by then. */
void bd_scheduler_set_alarm(bd_scheduler *scheduler, uint64_t at_ns);

/* Ends the requests that are past their deadline, for which it lets go of the lock, and makes ready the
 * queues whose time has come. Returns the time of its last check. */
uint64_t bd_scheduler_expire(bd_scheduler *scheduler, bd_thread_kind thread);
