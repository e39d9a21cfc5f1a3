/* src/model/exec/estimate.h: what a request's shapes tell before it runs. Safe from any thread. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* What a request will take, as far as its shapes tell. */
typedef struct bd_cost {
    double work;          /* floating-point operations, or their equivalent in memory traffic */
    size_t value_bytes;   /* intermediate values and outputs held at once */
    size_t peak_bytes;    /* the same with the operators' scratch */
    size_t largest_bytes; /* of any one step's outputs */
    size_t output_bytes;  /* what is still held at the end */
    bool is_complete;     /* false if a loop or a shape depends on the data, so that it may take more */
} bd_cost;

typedef enum bd_step_kind {
    BD_STEP_CACHED,     /* worked out once per request shape */
    BD_STEP_VIEW,       /* moves nothing */
    BD_STEP_STACKED,    /* one call for all members that agree on the trailing axes */
    BD_STEP_PER_MEMBER, /* one call for each member */
    BD_STEP_DYNAMIC,    /* its shapes depend on the data, so only a run tells */
} bd_step_kind;

/* Each model keeps what follows from the request shapes that it has seen. These limit all models' entries
 * together, tell their size, and drop those not used since the sweep before, returning their size. */
void bd_shape_caches_set_limit(size_t bytes);
size_t bd_shape_caches_bytes(void);
size_t bd_shape_caches_sweep(void);
