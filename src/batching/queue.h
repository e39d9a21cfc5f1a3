/* src/batching/queue.h: gathers the requests of one loaded model into batches. Safe from any thread. */
#pragma once

#include "batching/batch.h"
#include "batching/scheduler.h"
#include "batching/stats.h"

typedef struct bd_queue bd_queue;

typedef enum bd_batch_mode {
    BD_MODE_BATCHED,    /* whatever waits when a worker comes free runs together */
    BD_MODE_SEQUENTIAL, /* each request alone, on the next free worker */
    BD_MODE_INPLACE,    /* each request alone, inside bd_queue_submit */
} bd_batch_mode;

typedef struct bd_batch_policy {
    bd_batch_mode mode;
    int64_t max_batch_size; /* in rows; 0 sizes batches by their cost. A larger request runs alone */
    uint64_t max_delay_ns;  /* how long a request waits for a batch that is not full */
    size_t queue_limit;     /* waiting requests; at least 1 */
    uint64_t timeout_ns;    /* the longest wait of any request; 0 for none */
    int64_t enough_rows;    /* with this many waiting, max_delay_ns is cut short; 0 for a full batch */
    uint64_t weight_bytes;  /* that a batch reads once for all its members; 0 if unknown */
    bool is_offloaded;      /* the runner waits for a GPU: its batches are large, and never run on a loop */
    double row_work;        /* of taking one row through all the packed weights; 0 if unknown */
} bd_batch_policy;

/* Copies *runner and *policy. On BD_OK the caller owns *out; otherwise *out is untouched. */
BD_MUST_USE bd_status bd_queue_new(bd_scheduler *scheduler, const bd_runner *runner,
                                   const bd_batch_policy *policy, bd_queue **out, bd_error *err);

/* The model's share of the budget, for its requests' reservations to join. It closes with the queue. */
bd_account *bd_queue_account(bd_queue *queue);

/* On BD_OK the queue borrows the request and its inputs until it calls request->done: exactly once,
 * from any thread, and from inside this call only in BD_MODE_INPLACE. Follow it with
 * bd_scheduler_flush. The request's wait is counted from now_ns, a recent bd_now_ns().
 * On failure done is not called: BD_OVERLOADED if the queue or the memory budget is full,
 * BD_TOO_LARGE if the budget could never hold it, BD_UNAVAILABLE once aborted. *err may be the
 * request's own. A request that waits can still lose its place in a full queue to a lighter caller, and
 * then ends with BD_OVERLOADED. */
BD_MUST_USE bd_status bd_queue_submit(bd_queue *queue, bd_request *request, uint64_t now_ns, bd_error *err);

/* Fails if a request from `sender` would find no place, once `coming` others have taken theirs. */
BD_MUST_USE bd_status bd_queue_check_place(bd_queue *queue, bd_sender sender, size_t coming, bd_error *err);

/* Ends an accepted request with BD_CANCELLED, from inside this call, if it still waits. If it
 * runs, it ends at the runner's next step. It may have ended already. */
void bd_queue_cancel(bd_queue *queue, bd_request *request);

/* Sets max_delay_ns to 0, for when few more requests can come. */
void bd_queue_end_delay(bd_queue *queue);

/* Refuses further requests, and ends the requests that wait with BD_UNAVAILABLE, from inside this call. */
void bd_queue_abort(bd_queue *queue);

/* Counts a request for this queue that failed before it could be submitted. */
void bd_queue_count_refusal(bd_queue *queue, bd_status status);

/* For the response cache: a request that it has answered, and other uses of it. */
void bd_queue_count_hit(bd_queue *queue, uint64_t arrival_ns, uint64_t lookup_ns);
void bd_queue_count_lookups(bd_queue *queue, bd_duration hits, bd_duration misses);

void bd_queue_stats(bd_queue *queue, bd_stats *out);

/* Has one that has taken no request count on from another's figures, whose gauges are 0. */
void bd_queue_set_stats(bd_queue *queue, const bd_stats *stats);

/* Aborts, then waits until the runner is no longer in use. Once every accepted request has ended it
 * does not wait, and may be called from the last observer. Accepts NULL. */
void bd_queue_free(bd_queue *queue);
