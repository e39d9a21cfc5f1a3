/* src/batching/scheduler.h: shares the process's workers among queues, and keeps their deadlines.
 * Safe from any thread. */
#pragma once

#include "batching/budget.h"

typedef struct bd_scheduler bd_scheduler;

typedef struct bd_scheduler_options {
    bd_budget *budget; /* outlives the scheduler */

    /* Called, if not NULL, after each run of observers on a worker or on the timer's thread.
     * Observers can so hand their requests to an event loop, and leave it to this
     * to wake the loop once for them all. */
    void (*after_observers)(void *context);
    void *context;
} bd_scheduler_options;

/* Core's thread pool must run for as long as the scheduler lives. On BD_OK the caller owns *out. */
BD_MUST_USE bd_status bd_scheduler_new(const bd_scheduler_options *options, bd_scheduler **out,
                                       bd_error *err);

/* Starts the requests that bd_queue_submit held back because they cost less than waking a thread.
 * While they stay that cheap together they run here, as one batch, and their observers with them;
 * otherwise workers take them. A thread that has submitted calls this before it sleeps: an event loop
 * once an iteration, after its reads. With nothing held back it costs one atomic load. */
void bd_scheduler_flush(bd_scheduler *scheduler);

/* Free the queues first. Waits for observers that still run. Accepts NULL. */
void bd_scheduler_free(bd_scheduler *scheduler);
