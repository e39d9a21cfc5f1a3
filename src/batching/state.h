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

struct bd_scheduler {
    bd_scheduler_options options;
    pthread_mutex_t lock;
    bd_queue *active; /* those in which requests wait; an idle model costs a search nothing */
    double served_ns; /* of the queue that was served last, before its dispatch */
    int running_batches;
    uint64_t search_count; /* of workers' searches for a batch */
    uint64_t walk_count;   /* of walks along all queues to add up what waits */
    atomic_bool has_held;  /* some queue holds requests back for bd_scheduler_flush */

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
};

struct bd_queue {
    bd_scheduler *scheduler;
    bd_queue *prev, *next; /* while it is active */
    bd_runner runner;
    bd_batch_policy policy;
    bd_wait_list waiting;
    bd_speed_estimate speed;
    double served_ns;      /* worker time that it has had; the ready queue with the least goes next */
    uint64_t delay_end_ns; /* no request has waited max_delay before this */
    uint64_t retry_ns;     /* 0, or when to look again at requests that are all blocked from memory */
    uint64_t search_ns;    /* when they were last looked at */
    uint64_t passed_in;    /* the last search in which it had to wait for running batches to end */
    size_t most_members;   /* halved when a batch outgrows its memory, and then raised one by one */
    bd_account account;
    int running_batches;
    bool is_held, is_closed;
    size_t waiting_fanouts;
    int feeding_fanouts; /* started, and not yet done */
    bd_stats stats;
};

/* A batch from when it is sealed until it is counted. */
typedef struct bd_dispatch {
    bd_queue *queue;
    bd_batch batch;
    bd_batch_cost cost;
    bd_run_memory memory;
} bd_dispatch;

/* All of these need the lock. */

/* Fails if the queue is closed, or as many requests wait as it takes. */
BD_MUST_USE bd_status bd_queue_check_place(const bd_queue *queue, bd_error *err);

/* How many batches a cost would fill, for requests that may wait timeout_ns. */
double bd_queue_fullness(const bd_queue *queue, const bd_batch_cost *cost, uint64_t timeout_ns);

/* Moves a waiting request, whose error is set, to *ended without running it. */
void bd_queue_drop(bd_queue *queue, bd_request *request, uint64_t now_ns, bd_batch *ended);

void bd_fanout_count_run(bd_fanout *fanout, const bd_request *member, const bd_batch_times *times);

/* Whether a batch should start now. If that is only a matter of time, sets the alarm. */
bool bd_queue_is_ready(bd_queue *queue, uint64_t now_ns);

/* Moves the requests that are past their deadline to *ended, for the caller to notify. */
void bd_queue_expire(bd_queue *queue, uint64_t now_ns, bd_batch *ended);

/* Takes a batch from a queue that is not empty, passing over the requests that are blocked from memory. It
 * has members only on BD_FITS, and starts with no more than `most_bytes`. After BD_BLOCKED the queue is not
 * ready for BD_RETRY_NS. */
bd_fit bd_queue_seal(bd_queue *queue, size_t most_bytes, uint64_t now_ns, bd_dispatch *dispatch);

extern const uint64_t BD_RETRY_NS;

/* For a request that is BD_BLOCKED or BD_STALLED. Refuses it after too long. If it `is_first` of those in its
 * queue, it also breaks a deadlock by refusing another. */
void bd_queue_note_blocked(bd_queue *queue, bd_request *request, bd_fit fit, bool is_first, uint64_t now_ns);

/* Puts a request that lacked memory back at the front. */
void bd_queue_run_again(bd_queue *queue, bd_request *request);

/* Lowers a guess at a reply that would leave a request no room for a run of `peak_bytes`. */
void bd_request_limit_reply(bd_request *request, size_t peak_bytes);

/* Has the timer thread look at the queues no later than at_ns. */
void bd_scheduler_set_alarm(bd_scheduler *scheduler, uint64_t at_ns);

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
