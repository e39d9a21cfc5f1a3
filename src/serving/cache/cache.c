#include "serving/cache/cache.h"

#include <errno.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/random.h>
#include <utlist.h>
#include <xxhash.h>

#include "base/lock.h"
#include "core/threads/yield.h"

enum {
    ALIGNMENT = 16, /* of malloc, which keeps as many bytes beside each block */
    BYTES_PER_BUCKET = 1024,
    MOST_BUCKETS = 1 << 24,
    COPY_BYTES = 1 << 20, /* between yield points */
};

struct bd_cache_entry {
    atomic_size_t references;
    bd_cache_entry *prev, *next; /* by their last use, oldest first */
    bd_cache_entry *chain;
    size_t bytes, answer_bytes;
    bd_cache_key key;
    nd_array arrays[]; /* the key's and the answer's, then their elements */
};

/* The table never grows, as a loop would have to wait for that. */
struct bd_cache {
    pthread_mutex_t lock;
    size_t limit, bucket_count;
    atomic_size_t bytes; /* with the entries that are being copied */
    uint64_t seed;
    bd_cache_entry *entries;
    bd_cache_entry *buckets[];
};

static atomic_size_t unfilled_bytes;

bd_status bd_cache_new(size_t limit, bd_cache **out, bd_error *err)
{
    uint64_t seed;
    if (getrandom(&seed, sizeof seed, 0) < 0)
        return bd_fail(err, BD_INTERNAL, "cannot seed the response cache: %s", strerror(errno));
    size_t bucket_count = BD_MIN(limit / BYTES_PER_BUCKET + 1, (size_t)MOST_BUCKETS);
    size_t bytes = sizeof(bd_cache) + bucket_count * sizeof(bd_cache_entry *);
    bd_cache *cache = *out = calloc(1, bytes);
    if (!cache)
        return bd_no_memory(err);
    *cache = (bd_cache){PTHREAD_MUTEX_INITIALIZER, limit, bucket_count, BD_MIN(bytes, limit), seed};
    unfilled_bytes += limit - cache->bytes;
    return BD_OK;
}

static void release_all(bd_cache_entry *list)
{
    for (bd_cache_entry *entry = list, *next; entry; entry = next) {
        next = entry->next;
        bd_cache_entry_unref(entry);
    }
}

void bd_cache_free(bd_cache *cache)
{
    if (!cache)
        return;
    unfilled_bytes -= cache->limit - cache->bytes;
    release_all(cache->entries);
    free(cache);
}

size_t bd_cache_limit(const bd_cache *cache)
{
    return cache ? cache->limit : 0;
}

size_t bd_cache_bytes(const bd_cache *cache)
{
    return cache ? cache->bytes : 0;
}

size_t bd_caches_unfilled_bytes(void)
{
    return unfilled_bytes;
}

/* An array's content is one run of bytes, or one for each of its strings. */
static size_t run_count(const nd_array *array)
{
    return array->dtype == ND_STRING ? (size_t)nd_count(array) : 1;
}

static nd_string run_at(const nd_array *array, size_t index)
{
    return array->dtype == ND_STRING ? ((const nd_string *)array->data)[index]
                                     : (nd_string){array->data, nd_array_bytes(array)};
}

static size_t content_bytes(const nd_array *array)
{
    size_t bytes = array->dtype == ND_STRING ? nd_array_bytes(array) : 0;
    for (size_t i = 0, count = run_count(array); i < count; i++)
        bytes += run_at(array, i).size;
    return (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
}

size_t bd_cache_measure(const nd_array *arrays, size_t count)
{
    size_t bytes = count * sizeof *arrays;
    for (size_t i = 0; i < count; i++)
        bytes += content_bytes(&arrays[i]);
    return bytes;
}

void bd_cache_hash(const bd_cache *cache, bd_cache_key *key)
{
    uint64_t hash = XXH3_64bits_withSeed(&key->tag, sizeof key->tag, cache->seed);
    for (const nd_array *array = key->arrays; array < key->arrays + key->count; array++) {
        hash = XXH3_64bits_withSeed(array->shape.dims, (size_t)array->shape.rank * sizeof(int64_t), hash);
        for (size_t i = 0, count = run_count(array); i < count; i++) {
            nd_string run = run_at(array, i);
            hash = XXH3_64bits_withSeed(run.bytes, run.size, hash);
        }
    }
    key->hash = hash;
}

static bool are_equal(const nd_array *a, const nd_array *b)
{
    bool is_equal = a->dtype == b->dtype && nd_shape_equal(&a->shape, &b->shape);
    for (size_t i = 0, count = run_count(a); is_equal && i < count; i++) {
        nd_string one = run_at(a, i), other = run_at(b, i);
        is_equal = one.size == other.size && (!one.size || memcmp(one.bytes, other.bytes, one.size) == 0);
    }
    return is_equal;
}

/* The link to the one entry with that hash, or else the end of its chain. Needs the lock. */
static bd_cache_entry **link_to(bd_cache *cache, uint64_t hash)
{
    bd_cache_entry **link = &cache->buckets[hash % cache->bucket_count];
    while (*link && (*link)->key.hash != hash)
        link = &(*link)->chain;
    return link;
}

static bd_cache_entry *use(bd_cache *cache, uint64_t hash)
{
    BD_LOCK(&cache->lock);
    bd_cache_entry *entry = *link_to(cache, hash);
    if (entry) {
        entry->references++;
        DL_DELETE(cache->entries, entry);
        DL_APPEND(cache->entries, entry);
    }
    return entry;
}

bd_cache_entry *bd_cache_find(bd_cache *cache, const bd_cache_key *key)
{
    BD_AUTO(bd_cache_entry) entry = use(cache, key->hash);
    bool is_equal = entry && entry->key.tag == key->tag && entry->key.count == key->count;
    for (size_t i = 0; is_equal && i < key->count; i++)
        is_equal = are_equal(&entry->arrays[i], &key->arrays[i]);
    return is_equal ? BD_TAKE(entry) : NULL;
}

static void give_back(bd_cache *cache, size_t bytes)
{
    cache->bytes -= bytes;
    unfilled_bytes += bytes;
}

/* False if the hash is taken, or entries that are being copied hold the room. */
static bool make_room(bd_cache *cache, uint64_t hash, size_t bytes, bd_cache_entry **evicted)
{
    BD_LOCK(&cache->lock);
    if (*link_to(cache, hash))
        return false;
    while (cache->bytes + bytes > cache->limit) {
        bd_cache_entry *oldest = cache->entries;
        if (!oldest)
            return false;
        *link_to(cache, oldest->key.hash) = oldest->chain;
        DL_DELETE(cache->entries, oldest);
        LL_PREPEND(*evicted, oldest);
        give_back(cache, oldest->bytes);
    }
    cache->bytes += bytes;
    unfilled_bytes -= bytes;
    return true;
}

/* Returns the end of the room that their elements took. */
static char *copy_arrays(const nd_array *arrays, size_t count, nd_array *out, char *room)
{
    for (const nd_array *array = arrays; array < arrays + count; room += content_bytes(array++)) {
        *out++ = nd_borrow(room, array->dtype, &array->shape);
        char *at = room + (array->dtype == ND_STRING ? nd_array_bytes(array) : 0);
        for (size_t i = 0, runs = run_count(array); i < runs; i++) {
            nd_string run = run_at(array, i);
            if (array->dtype == ND_STRING)
                ((nd_string *)room)[i] = (nd_string){at, run.size};
            for (size_t done = 0; done < run.size; done += COPY_BYTES) {
                memcpy(at + done, run.bytes + done, BD_MIN(run.size - done, (size_t)COPY_BYTES));
                nd_yield();
            }
            at += run.size;
        }
    }
    return room;
}

/* False if another thread was first. */
static bool insert(bd_cache *cache, bd_cache_entry *entry)
{
    BD_LOCK(&cache->lock);
    bd_cache_entry **link = link_to(cache, entry->key.hash);
    if (*link)
        return false;
    *link = entry;
    DL_APPEND(cache->entries, entry);
    return true;
}

void bd_cache_add(bd_cache *cache, const bd_cache_key *key, const nd_array *answer, size_t count)
{
    size_t answer_bytes = bd_cache_measure(answer, count);
    size_t size = sizeof(bd_cache_entry) + bd_cache_measure(key->arrays, key->count) + answer_bytes;
    size_t bytes = size + ALIGNMENT;
    bd_cache_entry *evicted = NULL;
    bool has_room = bytes <= cache->limit / 2 && make_room(cache, key->hash, bytes, &evicted);
    release_all(evicted);
    if (!has_room)
        return;
    bd_cache_entry *entry = malloc(size);
    if (entry) {
        *entry = (bd_cache_entry){1, .bytes = bytes, .answer_bytes = answer_bytes,
                                  .key = {entry->arrays, key->count, key->tag, key->hash}};
        char *room = (char *)(entry->arrays + key->count + count);
        room = copy_arrays(key->arrays, key->count, entry->arrays, room);
        copy_arrays(answer, count, entry->arrays + key->count, room);
    }
    if (!entry || !insert(cache, entry)) {
        free(entry);
        give_back(cache, bytes);
    }
}

const nd_array *bd_cache_entry_answer(const bd_cache_entry *entry)
{
    return entry->arrays + entry->key.count;
}

size_t bd_cache_entry_answer_bytes(const bd_cache_entry *entry)
{
    return entry->answer_bytes;
}

void bd_cache_entry_unref(bd_cache_entry *entry)
{
    if (entry && --entry->references == 0)
        free(entry);
}
