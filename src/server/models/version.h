/* src/server/models/version.h: one loaded version of a model. Every request holds a reference to the
 * version that it was checked against, so a version that has been replaced dies with its last request. */
#pragma once

#include "model/model.h"
#include "server/models/catalog.h"

typedef struct bd_version {
    atomic_size_t references;
    char *name;
    char number[sizeof((bd_source){0}.version)];
    bd_model *model;
    bd_runner runner;
    bd_batch_policy policy;
    bd_queue *queue; /* NULL until bd_version_open_queue */
    size_t decoding; /* requests on their way to the queue; the event loop's to count */
} bd_version;

/* Safe from any thread. `request_bytes` is what one request may hold while it runs; 0 for the default.
 * On BD_OK the caller owns one reference. */
BD_MUST_USE bd_status bd_version_load(const bd_source *source, size_t request_bytes, bd_version **out,
                                      bd_error *err);

BD_MUST_USE bd_status bd_version_open_queue(bd_version *version, bd_scheduler *scheduler,
                                            const bd_batch_policy *policy, bd_error *err);

static inline bd_version *bd_version_retain(bd_version *version)
{
    atomic_fetch_add_explicit(&version->references, 1, memory_order_relaxed);
    return version;
}

/* Drops one reference. Accepts NULL. */
void bd_version_free(bd_version *version);
BD_DEFINE_AUTO(bd_version)
