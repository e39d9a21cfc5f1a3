/* src/server/loop/sweeper.h: gives the system the cached memory that has gone unused for a few seconds.
 * Each event loop has one, for its own thread. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <uv.h>

typedef struct bd_sweeper {
    uv_timer_t timer;
    uv_work_t work;
    atomic_bool *is_due; /* some loop's timer runs, or its sweep does */
} bd_sweeper;

/* All sweepers share *is_due, which starts as false. Close the loop before *sweeper goes away. */
void bd_sweeper_init(bd_sweeper *sweeper, uv_loop_t *loop, atomic_bool *is_due);

/* Has a sweep follow if anything is cached, so that a server with empty caches never wakes. Call it before
 * the loop sleeps. */
void bd_sweeper_watch(bd_sweeper *sweeper);
