/* src/serving/loader/ensembles.h: loads an ensemble's members before it, and has it follow them. These
 * functions need the set's lock, and those that load or unload give it up meanwhile. */
#pragma once

#include "serving/loader/update.h"

/* For a claimed record. Notes which models its manifest names, and brings those in line with their files.
 * *held, which the caller releases whatever happens, keeps them from being evicted. BD_UPDATE_LOADED if all
 * serve, as for any model that is no ensemble. */
bd_update_outcome bd_ensembles_load_members(bd_model_set *set, bd_record *record, const bd_manifest *manifest,
                                            bd_update_cause cause, bd_versions *held, bd_error *err);

/* Whether the members fit each of these versions that is an ensemble. Evicted ones are taken to. */
BD_MUST_USE bd_status bd_ensembles_check(const bd_model_set *set, const bd_versions *versions, bd_error *err);

/* Whether an ensemble that serves has this model among its members. */
bool bd_ensembles_need(const bd_model_set *set, const bd_record *member);

/* The rest is for the loader's own thread, with no claim. */

/* After models have changed. Stops the ensembles whose members no longer fit, and tries the failed again. */
void bd_ensembles_review(bd_model_set *set);

/* Unloads the models that were loaded only as members of this one, unless another ensemble needs them. */
void bd_ensembles_unload_members(bd_model_set *set, const bd_record *record);
