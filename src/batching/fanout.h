/* src/batching/fanout.h: one caller's many members, such as the texts of an embeddings request. A fan-out
 * counts as one request, and its members join the queue only as workers get through them, so that it
 * keeps nobody waiting for long. */
#pragma once

#include "batching/batch_cost.h"
#include "batching/queue.h"

/* The caller owns it, sets the first six fields and zeroes the rest. The three functions are called from
 * any thread, with no lock held. */
struct bd_fanout {
    size_t count; /* at least 1 */

    /* Makes each member in turn. The fan-out sets its `fanout`, `fanout_failed` and `done`. */
    bd_status (*make)(bd_fanout *fanout, size_t index, bd_request **out, bd_error *err);

    /* Takes back each member that was made, whatever its outcome. Several calls may overlap. */
    bd_status (*take)(bd_fanout *fanout, bd_request *member, bd_error *err);

    /* Called once, after the last `take`. */
    void (*done)(bd_fanout *fanout);

    bd_sender sender;
    uint64_t priority;

    bd_queue *queue; /* NULL until it is open */
    bd_error error;  /* the first failure, which stops the other members */
    atomic_bool has_failed;

    /* Under the scheduler's lock. */
    bd_ticket ticket;
    size_t unstarted;   /* the fan-out waits, and has a place in the queue, while there are any */
    bd_batch_cost cost; /* of the members that wait or run */
    uint64_t arrival_ns;
    uint64_t last_walk;   /* of the waiting requests, in which it must count once */
    bd_batch_times times; /* from its first batch to its last */
    bool has_failed_running;

    atomic_size_t events; /* members that have ended; whoever raises it from 0 owns the two below */
    size_t made, awaited;
};

/* Takes a place in the queue, or fails as bd_queue_submit would. On BD_OK, close it whatever happens. */
BD_MUST_USE bd_status bd_fanout_open(bd_fanout *fanout, bd_queue *queue, uint64_t now_ns, bd_error *err);

/* Lowers the count of an open one before it starts, even to 0, as the response cache has the rest. */
void bd_fanout_reduce(bd_fanout *fanout, size_t count);

/* `done` may run inside this call. Follow it with bd_scheduler_flush. A member's timeout counts from when
 * it joins the queue. */
void bd_fanout_start(bd_fanout *fanout);

/* Fails an open fan-out with BD_CANCELLED. `done` may run inside. */
void bd_fanout_cancel(bd_fanout *fanout);

/* Counts it as a request that ended with `status`. It must be done, or never have been started. */
void bd_fanout_close(bd_fanout *fanout, bd_status status);
