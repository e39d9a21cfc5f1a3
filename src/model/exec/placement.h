/* src/model/exec/placement.h: which steps of a plan a device runs, and which stay with the host. */
#pragma once

#include "model/exec/plan.h"

/* BD_UNSUPPORTED, naming the step, unless a device can run all that depends on a request's values. */
BD_MUST_USE bd_status bd_plan_check_device(const bd_plan *plan, bd_error *err);

/* For a plan that has not run, and whose weights were packed on the context's stream. */
BD_MUST_USE bd_status bd_plan_offload(bd_plan *plan, nd_context *ctx);
