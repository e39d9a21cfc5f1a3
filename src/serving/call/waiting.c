#include "serving/call/waiting.h"

#include <utlist.h>

#include "base/lock.h"

enum {
    MOST_WAITING = 4096 /* for all models together */
};

typedef struct bd_waiter {
    uv_timer_t timer; /* first, so that it can be cast back */
    bd_call *call;
    bd_call_retry *retry;
    uint64_t timeout_ns; /* 0 for none */
    size_t bytes;        /* that it has reserved */
    bd_version *loaded;  /* a reference, which keeps the model until the call has its own */
    bd_demand *demand;   /* NULL unless it waits there; under the lock, as are its neighbours */
    struct bd_waiter *prev, *next;
    uint64_t caller;
    size_t ahead; /* how many of that caller's were waiting when it joined */
    nd_string version;
    char name[];
} waiter;

static void free_waiter(uv_handle_t *timer)
{
    free(timer);
}

static void go_on(bd_call *call)
{
    waiter *self = BD_TAKE(call->waiter);
    bd_calls *calls = call->calls;
    if (call->is_cancelled)
        bd_error_set(&call->request.error, BD_CANCELLED, BD_CLIENT_LEFT);
    calls->demands->failures += call->request.error.status != BD_OK;
    bd_reservation_shrink(&call->memory, self->bytes);
    self->retry(call, bd_string(self->name), self->version);
    bd_calls_drop_version(calls, self->loaded);
    uv_close((uv_handle_t *)&self->timer, free_waiter);
}

/* This and the next three need the lock. */
static void resume(bd_demands *demands, waiter *self)
{
    bd_demand *demand = BD_TAKE(self->demand);
    DL_DELETE(demand->waiters, self);
    demand->count--;
    demands->waiting--;
    bd_call_resume(self->call, go_on);
}

static void drop_if_unwanted(bd_demands *demands, bd_demand *demand)
{
    if (demand->waiters || demand->is_taken)
        return;
    DL_DELETE(demands->all, demand);
    free(demand);
    if (demands->is_stopped)
        pthread_cond_broadcast(&demands->has_news);
}

static bd_demand *find_demand(const bd_demands *demands, const char *name)
{
    bd_demand *demand = demands->all;
    while (demand && strcmp(demand->name, name) != 0)
        demand = demand->next;
    return demand;
}

static bd_demand *demand_for(bd_demands *demands, const char *name)
{
    bd_demand *demand = find_demand(demands, name);
    if (demand)
        return demand;
    demand = calloc(1, sizeof *demand + strlen(name) + 1);
    if (!demand)
        return NULL;
    memcpy(demand->name, name, strlen(name) + 1);
    DL_APPEND(demands->all, demand);
    pthread_cond_signal(&demands->has_news);
    return demand;
}

/* Does nothing if it has been answered, or has yet to join. */
static void leave(waiter *self, const bd_error *reason)
{
    bd_demands *demands = self->call->calls->demands;
    BD_LOCK(&demands->lock);
    bd_demand *demand = self->demand;
    if (!demand)
        return;
    self->call->request.error = *reason;
    resume(demands, self);
    drop_if_unwanted(demands, demand);
}

void bd_waiter_cancel(waiter *self)
{
    leave(self, &(bd_error){BD_CANCELLED, BD_CLIENT_LEFT});
}

static void expire(uv_timer_t *timer)
{
    waiter *self = (waiter *)timer;
    bd_error err;
    bd_error_set(&err, BD_EXPIRED, "Request timeout expired while model \"%s\" was loading", self->name);
    leave(self, &err);
}

typedef struct census {
    size_t count;    /* of the caller's waiters */
    waiter *highest; /* of anybody's: the one with the most of its own caller's ahead of it */
} census;

/* Of the waiters for one model, or for all if `only` is NULL. This and the next need the lock. */
static census take_census(const bd_demands *demands, const bd_demand *only, uint64_t caller)
{
    census found = {0};
    for (const bd_demand *demand = only ? only : demands->all; demand; demand = only ? NULL : demand->next) {
        for (waiter *each = demand->waiters; each; each = each->next) {
            found.count += each->caller == caller;
            if (!found.highest || each->ahead >= found.highest->ahead)
                found.highest = each;
        }
    }
    return found;
}

/* As in a full queue, a caller that has at least two more places than the newcomer's gives one up, and gets
 * the refusal in its stead. */
static bd_status make_place(bd_demands *demands, const bd_demand *only, uint64_t caller,
                            const bd_error *refusal)
{
    census own = take_census(demands, only, caller);
    waiter *displaced = own.highest;
    if (!displaced || take_census(demands, only, displaced->caller).count <= own.count + 1)
        return refusal->status;
    bd_demand *demand = displaced->demand;
    displaced->call->request.error = *refusal;
    resume(demands, displaced);
    if (!only)
        drop_if_unwanted(demands, demand);
    return BD_OK;
}

static bd_status join(waiter *self, size_t queue_limit, bd_error *err)
{
    bd_demands *demands = self->call->calls->demands;
    BD_LOCK(&demands->lock);
    if (demands->is_stopped)
        return bd_fail(err, BD_UNAVAILABLE, "the server is shutting down");
    bd_demand *demand = find_demand(demands, self->name);
    bool is_model_full = demand && demand->count >= queue_limit;
    if (is_model_full || demands->waiting >= MOST_WAITING) {
        if (is_model_full)
            bd_error_set(
                err, BD_OVERLOADED,
                "model \"%s\" is loading, and queue_limit lets %zu requests wait for it; try again later",
                self->name, queue_limit);
        else
            bd_error_set(err, BD_OVERLOADED, "%d requests already wait for models to load; try again later",
                         MOST_WAITING);
        BD_TRY(make_place(demands, is_model_full ? demand : NULL, self->caller, err));
        err->status = BD_OK;
    }
    demand = demand_for(demands, self->name);
    if (!demand)
        return bd_no_memory(err);
    self->ahead = take_census(demands, NULL, self->caller).count;
    DL_APPEND(demand->waiters, self);
    self->demand = demand;
    demand->count++;
    demands->waiting++;
    return BD_OK;
}

static void start_waiting(bd_call *call)
{
    waiter *self = call->waiter;
    bd_error *err = &call->request.error;
    bd_batch_policy policy = bd_config_policy(call->calls->config, self->name);
    if (call->is_cancelled || err->status != BD_OK || join(self, policy.queue_limit, err) != BD_OK) {
        go_on(call);
        return;
    }
    uint64_t timeout_ns = self->timeout_ns && policy.timeout_ns ? BD_MIN(self->timeout_ns, policy.timeout_ns)
                                                                : BD_MAX(self->timeout_ns, policy.timeout_ns);
    uint64_t left_ns = timeout_ns - BD_MIN(timeout_ns, bd_now_ns() - call->arrival_ns);
    uv_update_time(call->calls->uv);
    if (timeout_ns)
        uv_timer_start(&self->timer, expire, left_ns / BD_NS_PER_MS + 1, 0);
}

/* False if it has failed, and `retry` has run. */
static bool prepare(bd_call *call, const bd_entry *entry, nd_string version, bd_call_retry *retry)
{
    bd_error *err = &call->request.error;
    size_t name_size = strlen(entry->name) + 1, size = sizeof(waiter) + name_size + version.size;
    size_t bytes = size + 2 * sizeof(bd_call);
    waiter *self = malloc(size);
    err->status = self ? bd_reservation_grow(&call->memory, bytes, err) : bd_no_memory(err);
    if (!self || err->status != BD_OK) {
        free(self);
        retry(call, bd_string(entry->name), version);
        return false;
    }
    *self = (waiter){
        .call = call, .retry = retry, .bytes = bytes, .caller = bd_sender_caller(call->request.sender)};
    memcpy(self->name, entry->name, name_size);
    if (version.size)
        self->version =
            (nd_string){memcpy(self->name + name_size, version.bytes, version.size), version.size};
    uv_timer_init(call->calls->uv, &self->timer);
    call->waiter = self;
    call->trace.marks[BD_MARK_DECODING] = 0; /* it begins once the model is there */
    return true;
}

void bd_call_await(bd_call *call, const bd_entry *entry, nd_string version, bd_call_retry *retry)
{
    if (prepare(call, entry, version, retry))
        start_waiting(call);
}

static bd_status find_timeout(bd_call *call, BD_UNUSED bd_error *err)
{
    call->waiter->timeout_ns = call->codec->find_timeout ? call->codec->find_timeout(call) : 0;
    return BD_OK;
}

void bd_call_await_infer(bd_call *call, const bd_entry *entry, nd_string version, bd_call_retry *retry)
{
    if (prepare(call, entry, version, retry))
        bd_call_step(call, find_timeout, call->is_heavy, start_waiting);
}

bool bd_demands_take(bd_demands *demands, uint64_t deadline_ns, bd_demand **out)
{
    BD_LOCK(&demands->lock);
    while (!demands->is_stopped || demands->all) {
        uint64_t now_ns = bd_now_ns(), next_ns = deadline_ns;
        bd_demand *demand = demands->all;
        for (; demand && (demand->is_taken || demand->due_ns > now_ns); demand = demand->next)
            next_ns = demand->is_taken ? next_ns : BD_MIN(next_ns, demand->due_ns);
        if (demand || demands->is_nudged || deadline_ns <= now_ns) {
            if (demand)
                demand->is_taken = true;
            demands->is_nudged = false;
            demands->busy_count++;
            *out = demand;
            return true;
        }
        bd_wait_until(&demands->has_news, &demands->lock, next_ns);
    }
    return false;
}

void bd_demands_rest(bd_demands *demands)
{
    BD_LOCK(&demands->lock);
    demands->busy_count--;
}

void bd_demands_answer(bd_demands *demands, bd_demand *demand, bd_version *loaded, const bd_error *err)
{
    BD_LOCK(&demands->lock);
    while (demand->waiters) {
        if (loaded)
            demand->waiters->loaded = bd_version_ref(loaded);
        else
            demand->waiters->call->request.error = *err;
        resume(demands, demand->waiters);
    }
    demand->is_taken = false;
    drop_if_unwanted(demands, demand);
}

void bd_demands_defer(bd_demands *demands, bd_demand *demand, uint64_t due_ns)
{
    BD_LOCK(&demands->lock);
    demand->is_taken = false;
    demand->due_ns = due_ns;
    drop_if_unwanted(demands, demand);
    pthread_cond_signal(&demands->has_news); /* this thread may go on to a long load */
}

void bd_demands_nudge(bd_demands *demands)
{
    BD_LOCK(&demands->lock);
    demands->is_nudged = true;
    pthread_cond_signal(&demands->has_news);
}

bool bd_demands_are_busy(bd_demands *demands)
{
    BD_LOCK(&demands->lock);
    return demands->busy_count;
}

void bd_demands_stop(bd_demands *demands)
{
    BD_LOCK(&demands->lock);
    demands->is_stopped = true;
    pthread_cond_broadcast(&demands->has_news);
}
