/* src/serving/ensemble/run.h: takes one call through an ensemble's steps, on the call's loop. */
#pragma once

#include "serving/call/call.h"

/* The `submit` and `cancel` of bd_ensemble_kind. */
void bd_ensemble_submit(bd_call *call);
void bd_ensemble_cancel(bd_call *call);
