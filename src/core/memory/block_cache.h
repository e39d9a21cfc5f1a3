/* src/core/memory/block_cache.h: the host's blocks: where they come from, and the cache that keeps those not
 * in use. Private to core. Safe from any thread. */
#pragma once

#include "core/memory/block.h"

/* Under AddressSanitizer every block comes from malloc, and only the bytes asked for may be touched. */
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#define ND_IS_SANITIZED true
#else
#define ND_IS_SANITIZED false
#define ASAN_POISON_MEMORY_REGION(start, size) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(start, size) ((void)0)
#endif

enum {
    ND_BLOCK_HEADER = 64, /* the room for an nd_buffer before its data, and the data's alignment */
    ND_MAPPED_BYTES = 64 << 10,
};

/* A large block is mapped, so that only the pages in use are resident. */
static inline bool nd_class_is_mapped(int size_class)
{
    return nd_class_bytes(size_class) >= ND_MAPPED_BYTES && !ND_IS_SANITIZED;
}

/* A block of the class with `bytes` in use, or NULL if the system has no memory. */
nd_buffer *nd_block_take(int size_class, size_t bytes);

/* If it `may_keep` the block, the cache does so where it has room. */
void nd_block_give_back(nd_buffer *block, bool may_keep);

/* Changes how many of its bytes are in use. */
void nd_block_set_bytes(nd_buffer *block, size_t bytes);

/* Whether so much of the limit on memory would be in use, with `more` bytes, that idle pages matter. */
bool nd_memory_is_scarce(size_t more);

/* Gives the system the whole pages that a mapped block has between two places in its data. */
void nd_block_drop_pages(nd_buffer *block, size_t begin, size_t end);

/* Has a mapped block's data up to `end` become resident a small page at a time. */
void nd_block_avoid_huge_pages(nd_buffer *block, size_t end);
