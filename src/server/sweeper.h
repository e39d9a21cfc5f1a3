/* src/server/sweeper.h: gives the system the cached memory that has gone unused for a few seconds.
 * For the event loop's thread only. */
#pragma once

#include <stdbool.h>
#include <uv.h>

typedef struct bd_sweeper {
    uv_timer_t timer;
    uv_work_t work;
    bool is_due; /* the timer runs, or a sweep does */
} bd_sweeper;

/* Close the loop before *sweeper goes away. */
void bd_sweeper_init(bd_sweeper *sweeper, uv_loop_t *loop);

/* Has a sweep follow if anything is cached, so that a server with empty caches never wakes. Call it before
 * the loop sleeps. */
void bd_sweeper_watch(bd_sweeper *sweeper);
