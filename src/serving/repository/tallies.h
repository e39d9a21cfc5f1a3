/* src/serving/repository/tallies.h: what the versions of an evicted model had counted. Most counters are
 * zero, and only the others are kept. Any thread may read a bd_tallies; one at a time may change or share it.
 */
#pragma once

#include "batching/stats.h"

typedef struct bd_tally {
    uint64_t version;
    bd_stats stats;
    uint64_t token_count, truncated_count;
} bd_tally;

/* NULL is empty. */
typedef struct bd_tallies bd_tallies;

/* Before it is shared. False if there is no memory. */
bool bd_tallies_add(bd_tallies **tallies, const bd_tally *tally);

/* Gives each in turn, for a *cursor that starts as 0. False after the last. */
bool bd_tallies_next(const bd_tallies *tallies, size_t *cursor, bd_tally *out);

bd_tallies *bd_tallies_ref(bd_tallies *tallies);
void bd_tallies_unref(bd_tallies *tallies);
