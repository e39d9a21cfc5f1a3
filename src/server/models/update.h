/* src/server/models/update.h: brings one model in line with its files. The slow half changes nothing that
 * serves, and the quick half swaps all of its versions at once or leaves them all. */
#pragma once

#include "server/models/repository.h"

enum {
    BD_SETTLE_MS = 200 /* for which files must stay as they are, unless the update was asked for by name */
};

typedef enum bd_update_cause {
    BD_UPDATE_AT_START,
    BD_UPDATE_BY_CALL,
    BD_UPDATE_IF_CHANGED,
} bd_update_cause;

typedef enum bd_update_outcome {
    BD_UPDATE_UNCHANGED,
    BD_UPDATE_UNSETTLED,
    BD_UPDATE_LOADED,
    BD_UPDATE_FOREIGN,
    BD_UPDATE_FAILED,
} bd_update_outcome;

/* The caller sets what is above `outcome`, and the rest begins as zeros. */
typedef struct bd_update {
    bd_entry *entry;
    const bd_source *source;
    const char *override; /* NULL, or what stands in for config.pbtxt */
    const bd_version_options *options;
    bd_update_cause cause;

    bd_update_outcome outcome;
    bd_error error; /* why it is foreign or has failed */
    uint64_t stamp;
    bd_versions versions;
} bd_update;

/* Loads and warms the versions whose files or settings have changed. Any thread. */
void bd_update_prepare(bd_update *update);

/* Gives the entry the outcome. Replaced versions finish the requests that they have. On the event loop. */
void bd_update_commit(bd_update *update);

/* Notes a look at the entry's files. Whether they have been as `stamp` says for long enough. */
bool bd_entry_see(bd_entry *entry, uint64_t stamp);
