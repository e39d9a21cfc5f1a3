/* src/batching/batch.h: stacks requests, tears the outputs back, and tells each observer. One thread
 * at a time. */
#pragma once

#include "batching/request.h"
#include "core/array/stack.h"

/* What runs a batch. `run` is called from any thread, several at once, with one stack for each input.
 * It fills one stack for each output, which start as "no stack" and which the batch releases whatever
 * happens, and sets every errors[i]->status. Where that is not BD_OK, member i is not touched. It
 * should stop working for a member once *callers[i].is_cancelled is set. */
typedef struct bd_runner {
    void (*run)(void *context, const nd_stack *inputs, size_t count, const nd_caller *callers,
                nd_stack *outputs, bd_error *const *errors);
    void *context;
    size_t input_count, output_count;
    bool gathers; /* it copies the inputs elsewhere, so a stack may point at members where they lie */
} bd_runner;

/* Begins as {.runner = ...}, and is empty again after bd_batch_notify. */
typedef struct bd_batch {
    const bd_runner *runner;
    bd_request *members; /* in the order added, linked through their entries */
    size_t count;
    nd_stack *inputs;   /* one for each input, once stacked */
    nd_stack *outputs;  /* one for each output, once stacked */
    bd_error **errors;  /* the members' own, once stacked */
    nd_caller *callers; /* likewise */
    nd_buffer *scratch;
} bd_batch;

/* Borrows the request until it is notified. */
void bd_batch_add(bd_batch *batch, bd_request *request);

/* Joins the members' arrays, each input on its own. Asking again changes nothing. On failure every
 * member holds the error, and only bd_batch_notify is left to do. */
BD_MUST_USE bd_status bd_batch_stack(bd_batch *batch);

/* Has the runner fill the outputs of a stacked batch. */
void bd_batch_run(bd_batch *batch);

/* Gives each member that has not failed its part of every output, and lets go of the stacks. */
void bd_batch_tear(bd_batch *batch);

/* Calls each member's observer, once. By then it is done with the runner, which an observer may free. */
void bd_batch_notify(bd_batch *batch);
