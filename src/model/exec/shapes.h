/* src/model/exec/shapes.h: all that follows from a request's input shapes alone. Read-only once made. */
#pragma once

#include "model/exec/estimate.h"
#include "model/exec/plan.h"
#include "model/graph/evaluate.h"

/* What is known of a slot: nothing (rank -1), its shape, or its elements too. */
typedef struct bd_fact {
    nd_shape shape;
    void *data;
    nd_buffer *buffer;
    bool has_data;
    bd_layout *layout; /* within its step's first input, if it is a strided view; else NULL */
} bd_fact;

typedef struct bd_step_fact {
    bd_step_kind kind;
    bd_resolved resolved; /* of a dynamic step, only what its branch tells */
    size_t branch_bytes;  /* the peak of that branch */
    bool is_estimated;    /* the step is dynamic, but its branches tell all that it takes */
    bool is_strided;      /* its results have a `layout` */
} bd_step_fact;

typedef struct bd_shapes {
    const bd_plan *plan;
    bd_fact *slots;
    bd_step_fact *steps;
    uint64_t *busy_steps; /* a bit for each step that a run cannot pass over */
    bd_cost cost;
    bool has_dynamic_step;
    size_t bytes; /* that it holds */
} bd_shapes;

static inline size_t bd_step_words(const bd_plan *plan)
{
    return plan->step_count / 64 + 1;
}

/* Looks only at the shapes of `inputs`, unless it `reads_data`: the elements of those that have any then
 * count as known. On BD_OK the caller releases *out. */
BD_MUST_USE bd_status bd_shapes_infer(const bd_plan *plan, const nd_array *inputs, bool reads_data,
                                      bd_shapes *out, bd_error *err);
void bd_shapes_release(bd_shapes *shapes);
