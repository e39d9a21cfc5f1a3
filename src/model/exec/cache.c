#include "model/exec/cache.h"

#include <pthread.h>
#include <stdatomic.h>
#include <utlist.h>
#include <xxhash.h>

#include "base/clock.h"

enum {
    BUCKET_COUNT = 1024
};

typedef struct entry {
    bd_shapes shapes; /* first, so that a caller's pointer leads back here */
    _Atomic size_t references;
    size_t bucket;
    struct entry *chain;       /* in its bucket */
    struct entry *prev, *next; /* by last use, oldest first */
} entry;

struct bd_shape_cache {
    pthread_mutex_t lock;
    uint64_t seed; /* clients choose the keys, so they must not be able to choose the bucket */
    size_t bytes, max_bytes;
    entry *by_age;
    entry *buckets[BUCKET_COUNT];
};

bd_shape_cache *bd_shape_cache_new(size_t max_bytes)
{
    bd_shape_cache *cache = calloc(1, sizeof *cache);
    if (!cache)
        return NULL;
    pthread_mutex_init(&cache->lock, NULL);
    cache->seed = bd_now_ns() ^ (uintptr_t)cache;
    cache->max_bytes = max_bytes;
    return cache;
}

void bd_shape_cache_give_back(const bd_shapes *shapes)
{
    entry *e = (entry *)shapes;
    if (atomic_fetch_sub(&e->references, 1) > 1)
        return;
    bd_shapes_release(&e->shapes);
    free(e);
}

static void evict_oldest(bd_shape_cache *cache)
{
    entry *oldest = cache->by_age;
    DL_DELETE(cache->by_age, oldest);
    LL_DELETE2(cache->buckets[oldest->bucket], oldest, chain);
    cache->bytes -= sizeof *oldest + oldest->shapes.bytes;
    bd_shape_cache_give_back(&oldest->shapes);
}

void bd_shape_cache_free(bd_shape_cache *cache)
{
    if (!cache)
        return;
    while (cache->by_age)
        evict_oldest(cache);
    pthread_mutex_destroy(&cache->lock);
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

/* With the lock held. Takes a reference for the caller. */
static entry *find(bd_shape_cache *cache, size_t bucket, const nd_array *inputs)
{
    entry *e = cache->buckets[bucket];
    while (e && !bd_shapes_match(&e->shapes, inputs))
        e = e->chain;
    if (e) {
        e->references++;
        DL_DELETE(cache->by_age, e);
        DL_APPEND(cache->by_age, e);
    }
    return e;
}

/* Two threads may add the same shapes at once. Both entries are right, and the unused one ages out. */
static void add(bd_shape_cache *cache, entry *e)
{
    pthread_mutex_lock(&cache->lock);
    cache->bytes += sizeof *e + e->shapes.bytes;
    while (cache->by_age && cache->bytes > cache->max_bytes)
        evict_oldest(cache);
    LL_PREPEND2(cache->buckets[e->bucket], e, chain);
    DL_APPEND(cache->by_age, e);
    pthread_mutex_unlock(&cache->lock);
}

bd_status bd_shape_cache_get(const bd_plan *plan, const nd_array *inputs, const bd_shapes **out,
                             bd_error *err)
{
    bd_shape_cache *cache = plan->cache;
    size_t bucket = bucket_of(plan, inputs);
    pthread_mutex_lock(&cache->lock);
    entry *found = find(cache, bucket, inputs);
    pthread_mutex_unlock(&cache->lock);
    if (found) {
        *out = &found->shapes;
        return BD_OK;
    }

    BD_AUTO_FREE entry *fresh = calloc(1, sizeof *fresh);
    if (!fresh)
        return bd_no_memory(err);
    BD_TRY(bd_shapes_work_out(plan, inputs, &fresh->shapes, err));
    fresh->bucket = bucket;
    fresh->references = 2; /* the cache's and the caller's */
    *out = &fresh->shapes;
    add(cache, BD_TAKE(fresh));
    return BD_OK;
}
