/* src/serving/call/waiting.h: calls that wait for a model to be loaded. Those for one model make one demand,
 * which one of the loader's threads takes and answers. No lock here is held for long. */
#pragma once

#include "serving/call/call.h"

/* Whoever has taken it may read `name`, and owns `crowded_ns`. */
typedef struct bd_demand {
    struct bd_waiter *waiters;
    size_t count;
    bool is_taken;
    uint64_t due_ns;     /* it is not taken before */
    uint64_t crowded_ns; /* when it first found no room; 0 if never */
    struct bd_demand *prev, *next;
    char name[];
} bd_demand;

/* Begins as BD_DEMANDS. */
struct bd_demands {
    pthread_mutex_t lock;
    pthread_cond_t has_news;
    bd_demand *all; /* oldest first */
    size_t busy_count;
    bool is_stopped, is_nudged;
    _Atomic uint64_t waiting, failures; /* of calls; any thread may read them */
};

#define BD_DEMANDS ((bd_demands){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER})

/* For a call's loop. */

/* The strings last until it returns. */
typedef void bd_call_retry(bd_call *call, nd_string model, nd_string version);

/* For a call that has begun, and an entry that bd_entry_is_awaited. Has the model loaded, and then runs
 * `retry` on the loop, perhaps from inside this call. If call->request.error is BD_OK there, the model has
 * loaded and cannot be evicted until `retry` returns. `version` is only passed on. */
void bd_call_await(bd_call *call, const bd_entry *entry, nd_string version, bd_call_retry *retry);

/* The same for an infer call, whose body may hold a timeout. */
void bd_call_await_infer(bd_call *call, const bd_entry *entry, nd_string version, bd_call_retry *retry);

/* For bd_call_cancel. */
void bd_waiter_cancel(struct bd_waiter *self);

/* For the threads that load. */

/* Waits for a demand; *out is NULL if `deadline_ns` or a nudge comes first. The thread then counts as busy
 * until bd_demands_rest. False once they have stopped. */
bool bd_demands_take(bd_demands *demands, uint64_t deadline_ns, bd_demand **out);
void bd_demands_rest(bd_demands *demands);

/* Each gives back one that was taken. `answer` resumes its calls, with `loaded` or else with *err; follow it
 * with bd_calls_wake. `defer` has it taken again later, if any call still waits. */
void bd_demands_answer(bd_demands *demands, bd_demand *demand, bd_version *loaded, const bd_error *err);
void bd_demands_defer(bd_demands *demands, bd_demand *demand, uint64_t due_ns);

/* For any thread. */

void bd_demands_nudge(bd_demands *demands);
bool bd_demands_are_busy(bd_demands *demands);

/* Refuses the calls that come later, and ends the threads once those that wait have been answered. */
void bd_demands_stop(bd_demands *demands);
