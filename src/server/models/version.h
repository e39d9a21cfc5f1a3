/* src/server/models/version.h: one loaded version of a model. Every request holds a reference to the
 * version that it was checked against, so a version that has been replaced dies with its last request. */
#pragma once

#include "model/model.h"
#include "server/models/queueing.h"

typedef struct bd_version {
    atomic_size_t references;
    const char *name;
    char number[BD_NUMBER_SIZE];
    uint64_t stamp; /* of the files that it was loaded from */
    bd_model *model;
    bd_contract contract;
    struct bd_text_model *text; /* NULL unless it has a queue, and its folder a tokenizer */
    bd_queueing queueing;
    bd_runner runner; /* gives the contract's outputs */
    bd_queue *queue;  /* NULL if it was loaded without a scheduler */
    size_t decoding;  /* requests on their way to the queue; the event loop's to count */
} bd_version;

typedef struct bd_version_options {
    const bd_config *config; /* with `scheduler`; both NULL for a version that needs no queue */
    bd_scheduler *scheduler;
    size_t request_bytes; /* what one request may hold while it runs; 0 for the default */
} bd_version_options;

/* Safe from any thread. Settings that have no effect are logged if `warns`. On BD_OK the caller owns one
 * reference. */
BD_MUST_USE bd_status bd_version_load(const bd_survey *survey, const bd_version_file *file,
                                      const bd_version_options *options, bool warns, bd_version **out,
                                      bd_error *err);

/* Readies an `infer` that was sealed against the contract's signature for the model. Any thread. */
BD_MUST_USE static inline bd_status bd_version_admit(const bd_version *version, bd_infer *infer,
                                                     bd_error *err)
{
    if (version->contract.is_plain)
        return BD_OK;
    bd_queueing_admit(&version->queueing, infer);
    return bd_contract_admit(&version->contract, infer, err);
}

/* What the model says that an admitted `infer` will cost, and where its answer goes. Any thread. */
BD_MUST_USE bd_status bd_request_prepare(bd_request *request, bd_model *model, const bd_infer *infer,
                                         bd_error *err);

/* Answers a sealed `infer` on this thread, with no queue. */
BD_MUST_USE bd_status bd_version_run(const bd_version *version, bd_infer *infer, bd_error *err);

static inline bd_version *bd_version_ref(bd_version *version)
{
    atomic_fetch_add_explicit(&version->references, 1, memory_order_relaxed);
    return version;
}

/* Drops one reference. Accepts NULL. */
void bd_version_unref(bd_version *version);
BD_DEFINE_AUTO_UNREF(bd_version)

/* Holds a reference to each. All zeros is empty. */
typedef struct bd_versions {
    bd_version **items; /* the highest first */
    size_t count;
} bd_versions;

void bd_versions_release(bd_versions *versions);

/* Takes over `fresh`. Versions that it leaves out answer the requests that they have without delay. */
void bd_versions_replace(bd_versions *serving, bd_versions fresh);
