/* src/serving/cache/cache.h: what a model answered to the inputs that it saw last. Safe from any thread. No
 * lock is held while a key or an answer is read, so the time of each call is that of its own bytes. */
#pragma once

#include "base/util.h"
#include "core/array/array.h"

typedef struct bd_cache bd_cache;
typedef struct bd_cache_entry bd_cache_entry;

/* Two are equal if their tags are, and the type, the shape and every byte of each array. */
typedef struct bd_cache_key {
    const nd_array *arrays; /* dense */
    size_t count;
    uint64_t tag;  /* whatever else changes the answer */
    uint64_t hash; /* set by bd_cache_hash */
} bd_cache_key;

/* It never holds more than `limit` bytes, its own bookkeeping included. On BD_OK the caller owns *out. */
BD_MUST_USE bd_status bd_cache_new(size_t limit, bd_cache **out, bd_error *err);

/* With no entry still held. Accepts NULL. */
void bd_cache_free(bd_cache *cache);

/* Both are 0 for NULL. */
size_t bd_cache_limit(const bd_cache *cache);
size_t bd_cache_bytes(const bd_cache *cache);

/* What all caches together may yet take. */
size_t bd_caches_unfilled_bytes(void);

/* What an entry takes to hold them, and so about what hashing or comparing them reads. */
size_t bd_cache_measure(const nd_array *arrays, size_t count);

/* For the two calls below. Each cache has a secret seed, so callers cannot aim at one bucket. */
void bd_cache_hash(const bd_cache *cache, bd_cache_key *key);

/* A reference, which outlasts eviction, or NULL. */
bd_cache_entry *bd_cache_find(bd_cache *cache, const bd_cache_key *key);

/* Copies the key and `count` dense arrays, and evicts the least recently used. Does nothing if they would
 * take over half of the cache, or if there is no memory. */
void bd_cache_add(bd_cache *cache, const bd_cache_key *key, const nd_array *answer, size_t count);

/* The arrays that were added. They borrow from the entry, and must not be written to. */
const nd_array *bd_cache_entry_answer(const bd_cache_entry *entry);
size_t bd_cache_entry_answer_bytes(const bd_cache_entry *entry);

/* Accepts NULL. */
void bd_cache_entry_unref(bd_cache_entry *entry);
BD_DEFINE_AUTO_UNREF(bd_cache_entry)
