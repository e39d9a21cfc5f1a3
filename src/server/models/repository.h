/* src/server/models/repository.h: which versions serve each name. It changes only on the event loop's
 * thread, and only while no update is being prepared, so both may read it without a lock. */
#pragma once

#include "server/models/data_watch.h"
#include "server/models/version.h"

typedef struct bd_entry {
    char *name, *path;
    bd_versions versions;     /* those that serve */
    char *reason;             /* why the last load failed, or why it does not serve; else NULL */
    char *override;           /* the config that a load call gave; else NULL */
    bool is_wanted;           /* false once unloaded, and before it is asked for under explicit control */
    bool is_foreign;          /* skipped, as not a model for batchd */
    bool has_failed;          /* its last load did, whether or not older versions serve */
    bool is_down_since_start; /* only this makes the server unready, so that one that serves never turns so */

    uint64_t tried_stamp;         /* of its files at the last attempt to load them */
    uint64_t seen_stamp, seen_ns; /* at the last look, and since when */
    bool is_watched;              /* a SIGHUP has not yet had its effect on it */
    bd_data_watch data_watch;     /* the exception: only the update that is being prepared uses it */
} bd_entry;

/* All zeros is empty. The entries are sorted by name, and move when one is added or removed. */
typedef struct bd_repository {
    bd_entry *entries;
    size_t count;
} bd_repository;

/* NULL if there is none. */
bd_entry *bd_repository_entry(const bd_repository *repository, nd_string name);

/* Notes where a model is. If it is new, it gets an entry with no versions. */
BD_MUST_USE bd_status bd_repository_add(bd_repository *repository, const bd_source *source, bool is_wanted,
                                        bd_error *err);

/* Its versions finish the requests that they have. */
void bd_repository_remove(bd_repository *repository, bd_entry *entry);

/* Lends the version that serves `name`; `number` is empty for the highest. BD_NOT_FOUND, or BD_UNAVAILABLE
 * for a model that failed to load. */
BD_MUST_USE bd_status bd_repository_find(const bd_repository *repository, nd_string name, nd_string number,
                                         bd_version **out, bd_error *err);

/* Whether it should serve, and has failed to. */
static inline bool bd_entry_is_down(const bd_entry *entry)
{
    return entry->is_wanted && !entry->is_foreign && !entry->versions.count && entry->reason;
}

typedef struct bd_census {
    size_t serving, down, skipped;
} bd_census;

bd_census bd_repository_census(const bd_repository *repository);

void bd_repository_each_queue(const bd_repository *repository, void (*visit)(bd_queue *queue));

void bd_repository_release(bd_repository *repository);
