#include "model/exec/cache.h"

#include <pthread.h>
#include <stdatomic.h>
#include <utlist.h>
#include <xxhash.h>

#include "base/clock.h"
#include "core/memory/meter.h"

enum {
    BUCKET_COUNT = 1024
};

typedef struct entry {
    bd_shapes shapes; /* first, so that a caller's pointer leads back here */
    _Atomic size_t references;
    size_t bucket;
    uint64_t last_sweep;               /* how many sweeps there had been when it was last used */
    struct entry *chain;               /* in its bucket */
    struct entry *prev, *next;         /* in its cache by last use, oldest first */
    struct entry *all_prev, *all_next; /* likewise, in all caches */
} entry;

struct bd_shape_cache {
    uint64_t seed; /* clients choose the keys, so they must not be able to choose the bucket */
    size_t bytes, max_bytes;
    entry *lru;
    entry *buckets[BUCKET_COUNT];
};

/* The caches share a limit, so one's new entry may evict another's, and one lock covers them all. */
static struct {
    pthread_mutex_t lock;
    entry *lru;
    atomic_size_t bytes, max_bytes;
    uint64_t sweep_count;
} all = {.lock = PTHREAD_MUTEX_INITIALIZER, .max_bytes = SIZE_MAX};

bd_shape_cache *bd_shape_cache_new(size_t max_bytes)
{
    bd_shape_cache *cache = calloc(1, sizeof *cache);
    if (!cache)
        return NULL;
    cache->seed = bd_now_ns() ^ (uintptr_t)cache;
    cache->max_bytes = max_bytes;
    return cache;
}

void bd_shapes_unref(const bd_shapes *shapes)
{
    entry *e = (entry *)shapes;
    if (atomic_fetch_sub(&e->references, 1) > 1)
        return;
    bd_shapes_release(&e->shapes);
    free(e);
}

static size_t bytes_of(const entry *e)
{
    return sizeof *e + e->shapes.bytes;
}

/* The next four need the lock. */

static void lru_append(bd_shape_cache *cache, entry *e)
{
    e->last_sweep = all.sweep_count;
    DL_APPEND(cache->lru, e);
    DL_APPEND2(all.lru, e, all_prev, all_next);
}

static void lru_remove(bd_shape_cache *cache, entry *e)
{
    DL_DELETE(cache->lru, e);
    DL_DELETE2(all.lru, e, all_prev, all_next);
}

static void evict(entry *e)
{
    bd_shape_cache *cache = e->shapes.plan->cache;
    lru_remove(cache, e);
    LL_DELETE2(cache->buckets[e->bucket], e, chain);
    cache->bytes -= bytes_of(e);
    all.bytes -= bytes_of(e);
    bd_shapes_unref(&e->shapes);
}

/* Takes a reference for the caller. */
static entry *find(bd_shape_cache *cache, size_t bucket, const nd_array *inputs)
{
    entry *e = cache->buckets[bucket];
    while (e && !bd_shapes_match(&e->shapes, inputs))
        e = e->chain;
    if (e) {
        e->references++;
        lru_remove(cache, e);
        lru_append(cache, e);
    }
    return e;
}

void bd_shape_cache_free(bd_shape_cache *cache)
{
    if (!cache)
        return;
    pthread_mutex_lock(&all.lock);
    while (cache->lru)
        evict(cache->lru);
    pthread_mutex_unlock(&all.lock);
    free(cache);
}

bool bd_shapes_match(const bd_shapes *shapes, const nd_array *inputs)
{
    for (size_t i = 0; i < shapes->plan->graph->input_count; i++)
        if (!nd_shape_equal(&shapes->slots[i].shape, &inputs[i].shape))
            return false;
    return true;
}

static size_t bucket_of(const bd_plan *plan, const nd_array *inputs)
{
    uint64_t hash = plan->cache->seed;
    for (size_t i = 0; i < plan->graph->input_count; i++)
        hash =
            XXH3_64bits_withSeed(inputs[i].shape.dims, (size_t)inputs[i].shape.rank * sizeof(int64_t), hash);
    return hash % BUCKET_COUNT;
}

/* Two threads may add the same shapes at once. Both entries are right, and the unused one ages out. */
static void add(bd_shape_cache *cache, entry *e)
{
    pthread_mutex_lock(&all.lock);
    cache->bytes += bytes_of(e);
    all.bytes += bytes_of(e);
    while (cache->lru && cache->bytes > cache->max_bytes)
        evict(cache->lru);
    while (all.lru && all.bytes > all.max_bytes)
        evict(all.lru);
    LL_PREPEND2(cache->buckets[e->bucket], e, chain);
    lru_append(cache, e);
    pthread_mutex_unlock(&all.lock);
}

bd_status bd_shape_cache_get(const bd_plan *plan, const nd_array *inputs, const bd_shapes **out,
                             bd_error *err)
{
    bd_shape_cache *cache = plan->cache;
    size_t bucket = bucket_of(plan, inputs);
    pthread_mutex_lock(&all.lock);
    entry *found = find(cache, bucket, inputs);
    pthread_mutex_unlock(&all.lock);
    if (found) {
        *out = &found->shapes;
        return BD_OK;
    }

    BD_AUTO_FREE entry *fresh = calloc(1, sizeof *fresh);
    if (!fresh)
        return bd_no_memory(err);
    nd_meter *meter = nd_meter_swap(NULL); /* the entry is the cache's, whichever run has asked for it */
    bd_status status = bd_shapes_infer(plan, inputs, false, &fresh->shapes, err);
    nd_meter_swap(meter);
    BD_TRY(status);
    fresh->bucket = bucket;
    fresh->references = 2; /* the cache's and the caller's */
    *out = &fresh->shapes;
    add(cache, BD_TAKE(fresh));
    return BD_OK;
}

void bd_shape_caches_set_limit(size_t bytes)
{
    all.max_bytes = bytes;
}

size_t bd_shape_caches_bytes(void)
{
    return all.bytes;
}

size_t bd_shape_caches_sweep(void)
{
    pthread_mutex_lock(&all.lock);
    size_t before = all.bytes;
    all.sweep_count++;
    while (all.lru && all.sweep_count - all.lru->last_sweep >= 2)
        evict(all.lru);
    size_t freed = before - all.bytes;
    pthread_mutex_unlock(&all.lock);
    return freed;
}
