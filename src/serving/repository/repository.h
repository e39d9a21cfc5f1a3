/* src/serving/repository/repository.h: which versions serve each name. A bd_repository is a snapshot that
 * never changes, so loops read it without a lock. The loader publishes another for each change. */
#pragma once

#include <pthread.h>

#include "serving/servable/servable.h"

/* Holds a reference to each. All zeros is empty. */
typedef struct bd_versions {
    bd_version **items; /* the highest first */
    size_t count;
} bd_versions;

void bd_versions_release(bd_versions *versions);

typedef struct bd_entry {
    char *name;
    char *hub_id;             /* ORG/NAME, or NULL if that is not known */
    bd_versions versions;     /* those that serve */
    char *reason;             /* why the last load failed, or why it does not serve; else NULL */
    bool is_from_hub;         /* given as hf://, and not as a folder */
    bool is_wanted;           /* false once unloaded, and before it is asked for under explicit control */
    bool is_foreign;          /* skipped, as not a model for batchd */
    bool has_failed;          /* its last load did, whether or not older versions serve */
    bool is_down_since_start; /* only this makes the server unready, so a reload never does */
    bool is_fetching;         /* it is being downloaded, or waits its turn for that */
    bool is_starting;         /* its first download goes on while the server answers */
} bd_entry;

void bd_entry_release(bd_entry *entry);

typedef struct bd_repository {
    size_t readers; /* the loops that hold it, under the publisher's lock */
    size_t count;
    bd_entry entries[]; /* sorted by name */
} bd_repository;

/* Copies an entry to the end of one that has room for it and is not yet published. False if there is no
 * memory. */
bool bd_repository_append(bd_repository *repository, const bd_entry *entry);

/* Accepts NULL. */
void bd_repository_free(bd_repository *repository);
BD_DEFINE_AUTO(bd_repository)

/* NULL if there is none. */
const bd_entry *bd_repository_entry(const bd_repository *repository, nd_string name);

/* The same for a client's name, which may also be a hub id, in any case as on the hub. Where several models
 * have that id, it means only one that is named after it. */
const bd_entry *bd_repository_resolve(const bd_repository *repository, nd_string name);

/* That entry's own name, or `name` if there is none. */
static inline nd_string bd_repository_name(const bd_repository *repository, nd_string name)
{
    const bd_entry *entry = bd_repository_resolve(repository, name);
    return entry ? bd_string(entry->name) : name;
}

/* Lends the version that serves a client's `name`; `number` is empty for the highest. BD_NOT_FOUND, or
 * BD_UNAVAILABLE for a model that failed to load or is being downloaded. */
BD_MUST_USE bd_status bd_repository_find(const bd_repository *repository, nd_string name, nd_string number,
                                         bd_version **out, bd_error *err);

typedef struct bd_model_counts {
    size_t serving, down, skipped, fetching, starting;
} bd_model_counts;

bd_model_counts bd_repository_count(const bd_repository *repository);

void bd_repository_each_queue(const bd_repository *repository, void (*visit)(bd_queue *queue));

/* BD_UNAVAILABLE, with the reason, if only a new process can serve its models. */
BD_MUST_USE bd_status bd_repository_check_live(const bd_repository *repository, bd_error *err);

typedef struct bd_server_hooks {
    void (*wake)(void *context);                       /* has every loop take a turn; from any thread */
    void (*loading)(void *context, const char *model); /* before each model at the start; may be NULL */
    void *context;
} bd_server_hooks;

/* Owns the latest snapshot. Begins with its first three fields. Safe from any thread. */
typedef struct bd_publisher {
    bd_server_hooks hooks;
    pthread_mutex_t lock;
    pthread_cond_t has_no_readers;
    _Atomic(bd_repository *) latest;
} bd_publisher;

/* Takes over `fresh`, waits until every loop has moved on to it, and frees the one before. So what happens
 * next cannot be seen before the change, and no loop frees a snapshot. */
void bd_publisher_replace(bd_publisher *publisher, bd_repository *fresh);

/* Moves a loop's *held, which starts as NULL, on to the latest. Whether that is another. */
bool bd_publisher_follow(bd_publisher *publisher, bd_repository **held);
