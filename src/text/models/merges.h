/* src/text/models/merges.h: the merges of a BPE model. */
#pragma once

#include "text/component.h"

typedef struct bd_merge {
    int32_t left, right, result;
} bd_merge;

/* All zeros is empty. */
typedef struct bd_merges {
    bd_merge *ranked; /* the earlier a merge is here, the sooner it applies */
    size_t count, capacity;
    uint32_t *slots; /* places in `ranked`, from 1 */
    size_t slot_count;
    uint8_t *seams; /* a bit for each hash of two characters that meet in a merge */
} bd_merges;

/* The right half of a merge loses `prefix_size` bytes. Release *merges even on failure. */
BD_MUST_USE bd_status bd_merges_read(bd_builder *builder, size_t prefix_size, bd_merges *merges);

/* NULL if there is none. */
const bd_merge *bd_merges_find(const bd_merges *merges, int32_t left, int32_t right);

/* False only if no merge joins a token that ends in one character to a token that begins with the other. */
bool bd_merges_may_join(const bd_merges *merges, int32_t last, int32_t first);

void bd_merges_release(bd_merges *merges);
