/* src/server/models/repository.h: which version serves each name. For the event loop's thread only. */
#pragma once

#include "server/models/version.h"

typedef struct bd_entry {
    char *name;
    bd_version *current; /* NULL if none has ever loaded */
    char *failure;       /* why the last load failed; NULL if it did not */
} bd_entry;

/* All zeros is empty. The entries are sorted by name. */
typedef struct bd_repository {
    bd_entry *entries;
    size_t count;
} bd_repository;

/* Serves new requests from `version`, and takes a reference. The one that it replaces finishes its own. */
BD_MUST_USE bd_status bd_repository_publish(bd_repository *repository, bd_version *version, bd_error *err);

/* Notes that `name` failed to load. A version that serves it carries on. */
BD_MUST_USE bd_status bd_repository_note_failure(bd_repository *repository, const char *name,
                                                 const char *reason, bd_error *err);

/* Lends the version that serves `name`; `number` is empty for any. BD_NOT_FOUND, or BD_UNAVAILABLE
 * for a model that failed to load. */
BD_MUST_USE bd_status bd_repository_find(const bd_repository *repository, nd_string name, nd_string number,
                                         bd_version **out, bd_error *err);

/* The first model that has no version to serve, or NULL. */
const bd_entry *bd_repository_find_unloaded(const bd_repository *repository);

void bd_repository_each_queue(const bd_repository *repository, void (*visit)(bd_queue *queue));

void bd_repository_release(bd_repository *repository);
