/* src/core/threads/yield.h: lets a worker interrupt long work for other work, which runs on top of it, on
 * the same stack. */
#pragma once

#include <stdint.h>

/* A yield point: a place where this thread may run another batch before it goes on. It costs a few
 * nanoseconds, or a look at the clock while work waits for a worker.
 *
 * nd_parallel_for and nd_check_cancelled have one, so only a loop that can run for over a millisecond without
 * either needs to call this. Across any of the three, hold no lock and keep nothing in thread-local storage.
 */
void nd_yield(void);

/* Embed one in the work that is willing to yield. */
typedef struct nd_yielder {
    /* Called at a yield point, from `next_ns` on, while a task waits and no worker is idle. The thread then
     * has no meter and no yielder, and is in no parallel loop. */
    void (*yield)(struct nd_yielder *self, uint64_t now_ns);
    uint64_t next_ns;
} nd_yielder;

/* Makes `yielder`, which may be NULL, that of this thread, which must be a worker. */
void nd_yielder_set(nd_yielder *yielder);
