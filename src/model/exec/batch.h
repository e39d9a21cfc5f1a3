/* src/model/exec/batch.h: runs a plan on stacks. Safe from any thread. */
#pragma once

#include "model/exec/run.h"

/* As bd_model_run, with each member getting `allowance`. */
void bd_plan_run(bd_plan *plan, const nd_stack *inputs, size_t count, const nd_allowance *allowance,
                 const nd_caller *callers, nd_stack *outputs, bd_error *const *errors);

/* The same for a plan that has a device. In offload.c. */
void bd_plan_run_offloaded(bd_plan *plan, const nd_stack *inputs, size_t count, const nd_allowance *allowance,
                           const nd_caller *callers, nd_stack *outputs, bd_error *const *errors);

/* As bd_subgraph_call. */
BD_MUST_USE bd_status bd_plan_call(bd_plan *plan, const nd_array *in, nd_array *out, nd_context *ctx);

/* What the first two share. Admits the members of the stacks, and runs the steps. */
void bd_run_stacks(bd_run *run, const nd_stack *inputs, const nd_allowance *allowance,
                   const nd_caller *callers, bd_error *const *errors);

/* As bd_run_admit, and counts the subgraph's steps off the member's allowance. */
void bd_run_enter_subgraph(bd_run *run, size_t member, const nd_array *inputs, const nd_allowance *allowance,
                           const atomic_bool *is_cancelled, bd_error *error);

/* A member's results, as bd_subgraph_call gives them. */
BD_MUST_USE bd_status bd_run_keep_outputs(bd_run *run, size_t member, nd_array *out, nd_context *ctx);

/* False for inputs, constants and their reshapes, which must not be modified. */
bool bd_is_computed(const bd_value *value);

/* Gives every NaN of the output `value` the same bits. */
void bd_unify_nans(const bd_value *value, const nd_stack *stack);
