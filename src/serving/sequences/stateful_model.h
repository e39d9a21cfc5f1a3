/* src/serving/sequences/stateful_model.h: the servable of a model with sequence_batching. It keeps each
 * sequence's state between requests, and has a plain model's queue run one step of many at once. */
#pragma once

#include "serving/sequences/table.h"

/* Without a scheduler it loads the plain model, whose states and controls are then ordinary inputs. */
extern const bd_servable_kind bd_stateful_kind;

/* The `divert` of bd_calls: keeps a sequence on the version that it began with. */
bool bd_sequences_divert(bd_call *call, nd_string model, nd_string version);

/* NULL if the version is not stateful. */
const bd_sequence_table *bd_version_sequences(const bd_version *version);
