/* src/core/threads/workers.h: the process's compute workers. They run whole batches as tasks, and those
 * with nothing to do share the big steps of the others. Idle workers sleep. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/status.h"

/* Embed one in what it works on. The pool borrows it from nd_workers_submit until it calls `run`, and
 * does not touch it afterwards, so `run` may free it or submit it again. */
typedef struct nd_task {
    void (*run)(struct nd_task *task);
    struct nd_task *next; /* the pool's */
} nd_task;

/* The cores of the affinity mask, lowered to the cgroup's CPU quota rounded up and to what the address space
 * has room for. At least 1. */
int nd_workers_default_count(void);

/* Starts workers >= 1 threads, with all signals blocked. The pool must not be running. */
BD_MUST_USE bd_status nd_workers_start(int workers, bd_error *err);

/* Runs the tasks that are queued, and any that they submit, then joins the workers. Not for a worker
 * to call. Does nothing if the pool is not running. It can be started again. */
void nd_workers_stop(void);

/* The functions below are safe from any thread. */

/* How many workers there are: 0 if the pool is not running. */
int nd_workers_count(void);

/* Has a worker call task->run once; tasks start in the order given. The pool must be running. */
void nd_workers_submit(nd_task *task);

/* Does the items in [begin, end). */
typedef void nd_range_fn(void *context, int64_t begin, int64_t end);

/* How many threads nd_parallel_for would use just now for `work` in all: 1 if it would run inline. */
int nd_parallel_width(int64_t work);

/* Covers [0, count) with disjoint calls of fn, on this thread and on idle workers, and returns when
 * all are done. `item_work` is a rough cost of one item in CPU cycles. With little work, no idle
 * worker or no pool, and inside another nd_parallel_for, this thread makes all the calls.
 * It has a yield point before each, and no range holds more than a millisecond or so unless one item does.
 * The ranges vary from run to run, so results must not depend on them. A caller that is not a worker
 * takes a worker's place: no more than nd_workers_count() threads share the loop. */
void nd_parallel_for(int64_t count, int64_t item_work, nd_range_fn *fn, void *context);
