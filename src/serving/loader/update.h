/* src/serving/loader/update.h: brings one model in line with its files, and publishes each change before it
 * logs it. These functions need the set's lock and a claim on the record. They give up the lock meanwhile. */
#pragma once

#include "serving/loader/model_set.h"

typedef enum bd_update_outcome {
    BD_UPDATE_UNCHANGED,
    BD_UPDATE_UNSETTLED,
    BD_UPDATE_FETCHING,
    BD_UPDATE_CROWDED, /* the models that are in use leave it no room */
    BD_UPDATE_LOADED,
    BD_UPDATE_FAILED, /* or it is foreign */
} bd_update_outcome;

/* Loads the versions whose files or settings have changed, and swaps all of them at once or leaves them all.
 * *err says why it is crowded, is foreign or has failed. */
bd_update_outcome bd_model_update(bd_model_set *set, bd_record *record, const bd_source *source,
                                  const char *override, bd_update_cause cause, bd_error *err);

/* The same with no scan, for the model that is now at the record's path. */
bd_update_outcome bd_model_update_in_place(bd_model_set *set, bd_record *record, const char *override,
                                           bd_update_cause cause, bd_error *err);

/* It stays unloaded until a load call. */
void bd_model_unload(bd_model_set *set, bd_record *record);
