#include "serving/loader/on_demand.h"

#include "base/lock.h"
#include "serving/loader/eviction.h"
#include "serving/loader/jobs.h"
#include "serving/loader/update.h"

enum {
    LOOK_AGAIN_MS = 10, /* for room, or for a record that another thread has */
    DOWNLOAD_LOOK_MS = 100,
    ROOM_PATIENCE_S = 10,
};

/* Returns in how many milliseconds to try again, or 0 if it serves or *err says why not. */
static uint64_t load(bd_model_set *set, bd_record *record, bd_demand *demand, bd_error *err)
{
    const bd_entry *entry = &record->entry;
    if (record->is_claimed)
        return LOOK_AGAIN_MS;
    bd_update_outcome outcome = BD_UPDATE_UNCHANGED;
    if (bd_entry_is_awaited(entry)) {
        bd_model_set_claim(set, record);
        outcome = bd_model_update_in_place(set, record, record->override, BD_UPDATE_ON_DEMAND, err);
        bd_model_set_unclaim(set, record);
    }
    if (outcome == BD_UPDATE_FETCHING && !set->is_stopped)
        return DOWNLOAD_LOOK_MS;
    if (outcome == BD_UPDATE_CROWDED) {
        demand->crowded_ns = demand->crowded_ns ? demand->crowded_ns : bd_now_ns();
        return bd_now_ns() - demand->crowded_ns < ROOM_PATIENCE_S * BD_NS_PER_S ? LOOK_AGAIN_MS : 0;
    }
    if (outcome != BD_UPDATE_FAILED || entry->reason)
        bd_entry_refuse(entry, err);
    return 0;
}

/* The calls get their references under the set's lock, so no eviction can come between. */
static void serve(const bd_on_demand *self, bd_demand *demand)
{
    bd_record *record = bd_model_set_find(self->set, demand->name);
    bd_error err;
    uint64_t wait_ms = 0;
    if (!record)
        bd_job_fail_unknown(bd_string(demand->name), &err);
    else if (!record->entry.versions.count)
        wait_ms = load(self->set, record, demand, &err);
    bd_version *loaded = record && record->entry.versions.count ? record->entry.versions.items[0] : NULL;
    if (wait_ms)
        bd_demands_defer(self->demands, demand, bd_now_ns() + wait_ms * BD_NS_PER_MS);
    else
        bd_demands_answer(self->demands, demand, loaded, &err);
    bd_calls_wake();
}

static void *run(void *context)
{
    const bd_on_demand *self = context;
    uint64_t sweep_ns = BD_NEVER;
    for (bd_demand *demand; bd_demands_take(self->demands, sweep_ns, &demand);
         bd_demands_rest(self->demands)) {
        BD_LOCK(&self->set->lock);
        if (demand)
            serve(self, demand);
        sweep_ns = bd_eviction_sweep(self->set);
    }
    return NULL;
}

bd_status bd_on_demand_start(bd_on_demand *self, bd_error *err)
{
    int error = 0;
    while (self->count < BD_DEMAND_THREADS &&
           !(error = pthread_create(&self->threads[self->count], NULL, run, self)))
        self->count++;
    return self->count ? BD_OK : bd_fail(err, BD_INTERNAL, "cannot start a thread: %s", strerror(error));
}

void bd_on_demand_join(bd_on_demand *self)
{
    while (self->count)
        pthread_join(self->threads[--self->count], NULL);
}
