#include "serving/loader/eviction.h"

#include "base/log.h"
#include "serving/tasks/text_model.h"

enum {
    VERSION_BYTES = 64 << 10, /* what even the smallest holds, for its plan, its queue and its statistics */
    SWEEP_GAP_MS = 50,
    CROWDED_SWEEP_MS = 1000,
};

uint64_t bd_eviction_guess(const bd_record *record, const bd_manifest *manifest)
{
    if (record->measured_stamp == manifest->stamp)
        return record->measured_bytes;
    return bd_data_watch_bytes(&record->data_watch) + manifest->versions.count * VERSION_BYTES;
}

uint64_t bd_eviction_measure(const bd_versions *versions)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < versions->count; i++)
        bytes += bd_version_bytes(versions->items[i]) + VERSION_BYTES;
    return bytes;
}

static bool is_in_use(const bd_versions *versions)
{
    for (size_t i = 0; i < versions->count; i++)
        if (bd_version_is_shared(versions->items[i]))
            return true;
    return false;
}

static uint64_t last_use(const bd_versions *versions)
{
    uint64_t last_ns = 0;
    for (size_t i = 0; i < versions->count; i++) {
        uint64_t used_ns = versions->items[i]->used_ns;
        last_ns = BD_MAX(last_ns, used_ns);
    }
    return last_ns;
}

static void rank(bd_model_set *set, bd_record *record, uint64_t used_ns)
{
    bd_heap_set(&set->evictable, &record->place, (bd_heap_key){used_ns});
}

static void count_as(bd_model_set *set, bd_record *record, uint64_t bytes)
{
    set->bytes += bytes - record->bytes;
    record->bytes = bytes;
}

void bd_eviction_settle(bd_model_set *set, bd_record *record)
{
    count_as(set, record, bd_eviction_measure(&record->entry.versions));
    if (!record->entry.is_on_demand || !record->entry.versions.count)
        bd_heap_remove(&set->evictable, &record->place);
    else if (!bd_heap_has(&set->evictable, &record->place))
        rank(set, record, bd_now_ns());
}

/* Takes the least recently used out of the heap, if that was before `before_ns`. Calls only stamp their
 * version, so a record finds its true place when it comes to the top. */
static bd_record *take_idle(bd_model_set *set, uint64_t before_ns)
{
    for (bd_record *record;
         (record = BD_HEAP_FIRST(&set->evictable, bd_record, place)) && record->place.key.rank < before_ns;) {
        const bd_versions *versions = &record->entry.versions;
        uint64_t used_ns = is_in_use(versions) ? bd_now_ns() : last_use(versions);
        if (used_ns <= record->place.key.rank && !record->is_claimed) {
            bd_heap_remove(&set->evictable, &record->place);
            return record;
        }
        rank(set, record, used_ns > record->place.key.rank ? used_ns : before_ns);
    }
    return NULL;
}

/* Without memory for them, they start again from zero. */
static bd_tallies *save_counters(const bd_versions *versions)
{
    bd_tallies *tallies = NULL;
    for (size_t i = versions->count; i-- > 0;) {
        const bd_text_model *text = bd_version_text(versions->items[i]);
        bd_tally tally = {strtoull(versions->items[i]->number, NULL, 10),
                          .token_count = text ? text->token_count : 0,
                          .truncated_count = text ? text->truncated_count : 0};
        bd_queue_stats(bd_version_infer(versions->items[i])->queue, &tally.stats);
        tally.stats.running = 0; /* a worker may not yet have left a batch that it has answered */
        bd_tallies_add(&tallies, &tally);
    }
    return tallies;
}

void bd_eviction_restore_counters(bd_record *record)
{
    const bd_versions *versions = &record->entry.versions;
    bd_tally tally;
    for (size_t cursor = 0; bd_tallies_next(record->entry.tallies, &cursor, &tally);) {
        for (size_t i = 0; i < versions->count; i++) {
            if (strtoull(versions->items[i]->number, NULL, 10) != tally.version)
                continue;
            bd_queue_set_stats(bd_version_infer(versions->items[i])->queue, &tally.stats);
            bd_text_model *text = (bd_text_model *)bd_version_text(versions->items[i]);
            if (text) {
                text->token_count = tally.token_count;
                text->truncated_count = tally.truncated_count;
            }
        }
    }
    bd_tallies_unref(BD_TAKE(record->entry.tallies));
}

/* A loop may start a call until it has seen the model go, and then the model comes back. Otherwise its
 * versions are added to *gone. */
static void evict(bd_model_set *set, bd_record *record, const char *reason, bd_versions *gone)
{
    bd_entry *entry = &record->entry;
    bd_versions versions = entry->versions;
    entry->tallies = save_counters(&versions);
    entry->versions = (bd_versions){0};
    bd_model_set_publish(set, record);
    if (is_in_use(&versions) || last_use(&versions) > record->place.key.rank) {
        entry->versions = versions;
        bd_tallies_unref(BD_TAKE(entry->tallies));
        bd_model_set_publish(set, record);
        rank(set, record, bd_now_ns());
        return;
    }
    count_as(set, record, 0);
    set->eviction_count++;
    if (!entry->reason)
        record->tried_stamp = 0;
    bd_log(BD_LOG_INFO, "model \"%s\": evicted, %s", entry->name, reason);
    bd_version **items = reallocarray(gone->items, gone->count + versions.count, sizeof(bd_version *));
    if (items)
        for (gone->items = items; versions.count;)
            items[gone->count++] = versions.items[--versions.count];
    bd_versions_release(&versions);
}

static void free_evicted(bd_model_set *set, bd_versions *gone)
{
    if (!gone->items)
        return;
    pthread_mutex_unlock(&set->lock);
    bd_versions_release(gone);
    pthread_mutex_lock(&set->lock);
}

static uint64_t excess(const bd_model_set *set, uint64_t more)
{
    uint64_t limit = set->byte_limit, bytes = set->bytes + more;
    return limit && bytes > limit ? bytes - limit : 0;
}

/* Evicts only if that frees `bytes`. */
static void free_up(bd_model_set *set, uint64_t bytes, bd_versions *gone)
{
    uint64_t now_ns = bd_now_ns(), found = 0;
    bd_record *chosen = NULL;
    for (bd_record *record; found < bytes && (record = take_idle(set, now_ns)); chosen = record) {
        record->next = chosen;
        found += record->bytes;
    }
    /* Newest first: a large one may have made the smaller ones before it needless. */
    for (; chosen; chosen = chosen->next) {
        bool is_needless = found - chosen->bytes >= bytes;
        found -= is_needless ? chosen->bytes : 0;
        if (found < bytes || is_needless)
            rank(set, chosen, chosen->place.key.rank);
        else
            evict(set, chosen, "to make room", gone);
    }
}

static double mebibytes(uint64_t bytes)
{
    return (double)bytes / 0x1p20;
}

bd_status bd_eviction_reserve(bd_model_set *set, bd_record *record, uint64_t bytes, bd_error *err)
{
    uint64_t limit = set->byte_limit;
    if (limit && bytes > limit)
        return bd_fail(err, BD_TOO_LARGE, "it takes %.2f MiB, and max_model_memory allows %.2f MiB",
                       mebibytes(bytes), mebibytes(limit));
    if (bytes <= record->bytes)
        return BD_OK;
    bd_versions gone = {0};
    free_up(set, excess(set, bytes - record->bytes), &gone);
    bool fits = !excess(set, bytes - record->bytes);
    if (fits)
        count_as(set, record, bytes);
    free_evicted(set, &gone);
    return fits ? BD_OK
                : bd_fail(
                      err, BD_OVERLOADED,
                      "no room for model \"%s\": it takes %.2f MiB of max_model_memory's %.2f MiB, and the "
                      "rest of the models are in use or kept; try again later, or raise the limit",
                      record->entry.name, mebibytes(bytes), mebibytes(limit));
}

uint64_t bd_eviction_sweep(bd_model_set *set)
{
    uint64_t timeout_ns = bd_config_number(set->options.config, BD_KEY_MODEL_IDLE_TIMEOUT);
    uint64_t now_ns = bd_now_ns(), idle_ns = timeout_ns ? now_ns - BD_MIN(now_ns, timeout_ns) : 0;
    for (bd_record *record;
         !set->is_stopped && (record = take_idle(set, excess(set, 0) ? now_ns : idle_ns));) {
        bd_versions gone = {0};
        evict(set, record, excess(set, 0) ? "to make room" : "as it was idle", &gone);
        free_evicted(set, &gone);
    }
    if (set->is_stopped)
        return BD_NEVER;
    if (excess(set, 0) && set->evictable.first)
        return now_ns + CROWDED_SWEEP_MS * BD_NS_PER_MS;
    if (!timeout_ns || !set->evictable.first)
        return BD_NEVER;
    uint64_t oldest_ns = set->evictable.first->key.rank;
    return BD_MAX(oldest_ns + BD_MIN(timeout_ns, BD_NEVER - oldest_ns), now_ns + SWEEP_GAP_MS * BD_NS_PER_MS);
}
