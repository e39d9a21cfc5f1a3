/* src/serving/served_model/served_model.h: the servable that runs one model on tensors, in batches. Once
 * loaded, it is safe from any thread. */
#pragma once

#include "model/model.h"
#include "serving/servable/servable.h"
#include "serving/served_model/queueing.h"

typedef struct bd_served_model {
    bd_servable servable; /* its queue is NULL if it was loaded without a scheduler */
    bd_model *model;
    bd_contract contract;
    bd_queueing queueing;
    bd_runner runner;       /* gives the contract's outputs */
    atomic_size_t decoding; /* calls that are on their way to the queue, on other threads */
} bd_served_model;

extern const bd_servable_kind bd_model_kind;

/* NULL if a servable of another kind takes its tensors. */
static inline const bd_served_model *bd_version_model(const bd_version *version)
{
    const bd_servable *servable = bd_version_infer(version);
    return servable && servable->kind == &bd_model_kind ? (const bd_served_model *)servable : NULL;
}

/* Readies an `infer` that was sealed against the contract's signature for the model. */
BD_MUST_USE static inline bd_status bd_served_model_admit(const bd_served_model *served, bd_infer *infer,
                                                          bd_error *err)
{
    if (served->contract.is_plain)
        return BD_OK;
    bd_queueing_admit(&served->queueing, infer);
    return bd_contract_admit(&served->contract, infer, err);
}

/* Tells the request what an admitted `infer` will cost, and where its answer goes. */
BD_MUST_USE bd_status bd_request_prepare(bd_request *request, bd_model *model, const bd_infer *infer,
                                         bd_error *err);

/* Answers a sealed `infer` on this thread, with no queue. */
BD_MUST_USE bd_status bd_served_model_run(const bd_served_model *served, bd_infer *infer, bd_error *err);
