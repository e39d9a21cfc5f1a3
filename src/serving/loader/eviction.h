/* src/serving/loader/eviction.h: counts the models' memory, and evicts those that were loaded on demand and
 * are idle. A version is in use while anything but the loader holds a reference to it. These functions need
 * the set's lock, and those that evict give it up while they free the models. */
#pragma once

#include "serving/loader/model_set.h"

/* What versions count as against max_model_memory: a guess before they load, and then their size. */
uint64_t bd_eviction_guess(const bd_record *record, const bd_manifest *manifest);
uint64_t bd_eviction_measure(const bd_versions *versions);

/* Has a claimed record count as `bytes` at least, and evicts the least recently used for that. BD_TOO_LARGE
 * if it could never fit. BD_OVERLOADED if the others are in use, and then none is evicted in vain. */
BD_MUST_USE bd_status bd_eviction_reserve(bd_model_set *set, bd_record *record, uint64_t bytes,
                                          bd_error *err);

/* Has a record count as just what it serves. Call it after each change of its versions or is_on_demand. */
void bd_eviction_settle(bd_model_set *set, bd_record *record);

/* Before it is published: has the versions that were loaded go on from the counters of the evicted ones. */
void bd_eviction_restore_counters(bd_record *record);

/* Evicts what has been idle for model_idle_timeout, or is past a limit that was lowered. Returns when to call
 * it again. */
uint64_t bd_eviction_sweep(bd_model_set *set);
