/* src/model/exec/batch.h: runs a plan on stacks. Safe from any thread. */
#pragma once

#include "core/stack.h"
#include "model/plan.h"

/* As bd_model_run, with each member getting `allowance`. */
void bd_plan_run(bd_plan *plan, const nd_stack *inputs, size_t count, const bd_allowance *allowance,
                 nd_stack *outputs, bd_error *const *errors);
