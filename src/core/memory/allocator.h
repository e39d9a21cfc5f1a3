/* src/core/memory/allocator.h: settings and figures of nd_buffer's allocator. Safe from any thread. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum nd_allocation {
    ND_CACHE_ALL,  /* the default: reuses host and device blocks */
    ND_CACHE_HOST, /* reuses host blocks only */
    ND_DIRECT,     /* frees at once */
    ND_ALLOCATION_COUNT,
} nd_allocation;

/* "cache_all", "cache_host" and "direct". */
extern const char *const nd_allocation_names[ND_ALLOCATION_COUNT];

#define ND_DEFAULT_CACHE_BYTES ((size_t)1 << 30)
#define ND_DEFAULT_BLOCK_BYTES ((size_t)96 << 20)

/* Both empty the cache. The caps are on all cached bytes, and on the size of a block worth caching. */
void nd_allocator_set_model(nd_allocation model);
void nd_allocator_set_caps(size_t cache_bytes, size_t block_bytes);

/* A limit on memory, and how much of it is in use or set aside. */
typedef struct nd_usage {
    atomic_size_t limit, used;
} nd_usage;

/* From now on the host's cache shares the limit: it gives way before anything else takes more memory.
 * Borrows *usage until it is called with NULL. */
void nd_allocator_share(const nd_usage *usage);

/* Gives every cached block back to the system, as after a model load. */
void nd_allocator_trim(void);

/* Gives back the host's blocks that have not been used since the sweep before, and with them the
 * `freed_bytes` that the caller has just returned to malloc. */
void nd_allocator_sweep(size_t freed_bytes);

/* Whether sweeps have anything to give back. */
bool nd_allocator_wants_sweep(void);

typedef struct nd_allocator_stats {
    uint64_t hits, misses; /* requests met from the cache, and by the system */
    uint64_t live_bytes, live_blocks;
    uint64_t cached_bytes;
} nd_allocator_stats;

nd_allocator_stats nd_allocator_read_stats(void);

/* For tests: after `successes` more requests to the system, the next `failures` fail. A buffer is
 * refused only if its retry fails too. Under ND_DIRECT every buffer is such a request. */
void nd_allocator_inject_failures(uint64_t successes, uint64_t failures);
