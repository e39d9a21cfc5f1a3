/* src/serving/ensemble/ensemble.h: the servable that passes a request's tensors through other models. It
 * holds none of them: each call finds those that serve when it begins. Once loaded, it is safe from any
 * thread. */
#pragma once

#include "serving/ensemble/pipeline.h"
#include "serving/servable/servable.h"
#include "serving/served_model/contract.h"

typedef struct bd_ensemble {
    bd_servable servable; /* a call has a place in its queue while its steps run, and is answered there */
    bd_pipeline pipeline;
    bd_contract contract;
    uint64_t timeout_ns; /* of its own settings; 0 for none */
} bd_ensemble;

extern const bd_servable_kind bd_ensemble_kind;

/* NULL if it is of another kind. */
static inline const bd_ensemble *bd_version_ensemble(const bd_version *version)
{
    const bd_servable *servable = bd_version_infer(version);
    return servable && servable->kind == &bd_ensemble_kind ? (const bd_ensemble *)servable : NULL;
}
