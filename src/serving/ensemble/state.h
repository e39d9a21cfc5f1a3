/* src/serving/ensemble/state.h: what a call of an ensemble keeps while it runs. It belongs to the call's
 * loop. Other threads read the tensors that a step is given, and write those that it gives, while that step
 * runs. */
#pragma once

#include "batching/fanout.h"
#include "serving/call/call.h"
#include "serving/ensemble/ensemble.h"

typedef struct bd_ensemble_run bd_ensemble_run;

typedef struct bd_run_tensor {
    nd_array array; /* no array until it is written, or if it was left out */
    bool is_batched;
    size_t bytes; /* that it counts as in the request's memory */
    size_t uses;  /* by the steps that have yet to end, and by the reply */
} bd_run_tensor;

/* A step is a call of its own, so a member of any kind serves it as it serves a client. */
typedef struct bd_run_step {
    bd_call call; /* first, so that it can be cast back */
    bd_ensemble_run *run;
    const bd_pipeline_step *plan;
    bd_version *member; /* a reference; NULL if it is not needed, or is loaded on demand */
    size_t lacking;     /* of its inputs */
    size_t freed_bytes; /* of the inputs that it is the last to read */
    uint64_t timeout_ns;
    bool is_needed, is_running;
} bd_run_step;

struct bd_ensemble_run {
    bd_fanout fanout; /* first, so that it can be cast back. Its one member is the call's own request */
    bd_call *call;
    const bd_ensemble *ensemble;
    bd_run_tensor *tensors;
    size_t bytes; /* of this block */
    uint64_t timeout_ns;
    size_t running; /* steps */
    bool is_replying;
    bd_error error;               /* the first failure */
    nd_array rows;                /* holds nothing, and has the request's batch size for the statistics */
    bd_ensemble_run *prev, *next; /* among its loop's sequence_runs; `prev` is NULL if it is not */
    bd_ensemble_run *successor;   /* the next request of its sequence, which waits for it */
    bd_run_step steps[];
};

/* A step's codec, but for its `finish`. */
bd_status bd_step_give_inputs(bd_call *call, bd_error *err);
bd_status bd_step_take_outputs(bd_call *call, bd_error *err);

/* Fills call->infer's wanted outputs, and has the call's codec write them. It may be called again. */
bd_status bd_ensemble_write_reply(bd_request *request, bd_error *err);

static inline bool bd_names_sequence(const bd_call *call)
{
    return call->infer.sequence.number || call->infer.sequence.text_size;
}

/* A connection's or a stream's requests of one sequence pass through the steps one at a time, so that a
 * stateful member gets them in order. `join` is false if the run must wait. `leave` returns the run that has
 * waited for this one, or NULL. */
bool bd_run_join_sequence(bd_ensemble_run *run);
bd_ensemble_run *bd_run_leave_sequence(bd_ensemble_run *run);

/* Gives its memory back. Accepts one that is empty. */
void bd_run_tensor_release(const bd_ensemble_run *run, bd_run_tensor *tensor);
