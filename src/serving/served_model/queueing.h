/* src/serving/served_model/queueing.h: how a version's requests wait, from its config.pbtxt and, above that,
 * from batchd's own config. */
#pragma once

#include "serving/served_model/contract.h"

typedef struct bd_queueing {
    bd_batch_policy policy;
    const Inference__DynamicBatching *batching; /* NULL if the config has none */
    bool has_own_timeout;                       /* batchd's config gives one, which replaces the other's */
} bd_queueing;

/* Borrows the contract. Settings that have no effect are logged if `warns`. */
BD_MUST_USE bd_status bd_queueing_make(bd_queueing *queueing, const bd_contract *contract,
                                       const bd_config *config, bool warns, bd_error *err);

/* Gives a request the priority and the timeout of its level. */
void bd_queueing_admit(const bd_queueing *queueing, bd_infer *infer);

/* The priority of a request that has asked for this one, or for none with 0. */
uint64_t bd_queueing_priority(const bd_queueing *queueing, uint64_t asked);
