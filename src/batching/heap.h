/* src/batching/heap.h: a pairing heap. Its nodes lie in what they order, so it allocates nothing. The caller
 * locks. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Compared field by field; the least is first. */
typedef struct bd_heap_key {
    uint64_t rank;
    double value;
    uint64_t order;
} bd_heap_key;

/* All zeros is in no heap. A node serves one heap only. */
typedef struct bd_heap_node {
    struct bd_heap_node *child, *next;
    struct bd_heap_node *prev; /* its sibling, or else its parent */
    bd_heap_key key;           /* kept when it leaves */
} bd_heap_node;

/* All zeros is empty. */
typedef struct bd_heap {
    bd_heap_node *first;
    size_t count;
} bd_heap;

static inline bool bd_heap_has(const bd_heap *heap, const bd_heap_node *node)
{
    return node->prev || heap->first == node;
}

/* Adds the node, or moves it if it is there. */
void bd_heap_set(bd_heap *heap, bd_heap_node *node, bd_heap_key key);

/* Does nothing if it is not there. */
void bd_heap_remove(bd_heap *heap, bd_heap_node *node);

static inline void *bd_heap_first_at(const bd_heap *heap, size_t offset)
{
    return heap->first ? (char *)heap->first - offset : NULL;
}

/* The `type` whose `member` is first, or NULL. */
#define BD_HEAP_FIRST(heap, type, member) ((type *)bd_heap_first_at(heap, offsetof(type, member)))
