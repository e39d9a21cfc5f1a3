/* src/serving/repository/repository.h: which versions serve each name. A bd_repository is a snapshot that
 * never changes while a loop holds it, so loops read it without a lock.
 * The loader publishes another for each change. */
#pragma once

#include <pthread.h>

#include "serving/repository/tallies.h"
#include "serving/servable/servable.h"

/* Holds a reference to each, or in a snapshot a listing. All zeros is empty. */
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
    bd_tallies *tallies;      /* while it is evicted */
    bool is_from_hub;         /* given as hf://, and not as a folder */
    bool is_wanted;           /* false once unloaded, and before it is asked for under explicit control */
    bool is_foreign;          /* skipped, as not a model for batchd */
    bool has_failed;          /* its last load did, whether or not older versions serve */
    bool is_down_since_start; /* only this makes the server unready, so a reload never does */
    bool is_fetching;         /* it is being downloaded, or waits its turn for that */
    bool is_starting;         /* its first download goes on while the server answers */
    bool is_on_demand;        /* it loads when a request asks for it, and may be evicted */
    bool is_loading;          /* for such a request */
    bool takes_text; /* of a model on demand: as when it was last loaded, or else as its files suggest */
} bd_entry;

/* Whether a request for it waits until it has loaded, or has failed to again. */
static inline bool bd_entry_is_awaited(const bd_entry *entry)
{
    return entry->is_on_demand && entry->is_wanted && !entry->versions.count;
}

static inline bool bd_entry_is_text_on_demand(const bd_entry *entry)
{
    return entry->is_on_demand && entry->is_wanted && entry->takes_text && !entry->is_foreign;
}

/* For one with no versions, says why: BD_NOT_FOUND, or BD_UNAVAILABLE if it should serve. */
bd_status bd_entry_refuse(const bd_entry *entry, bd_error *err);

typedef enum bd_model_state {
    BD_MODEL_LOADED,
    BD_MODEL_LOADING, /* or being downloaded */
    BD_MODEL_ON_DEMAND,
    BD_MODEL_FAILED,
    BD_MODEL_SKIPPED,
    BD_MODEL_UNLOADED,
    BD_MODEL_STATE_COUNT,
} bd_model_state;

bd_model_state bd_entry_state(const bd_entry *entry);

void bd_entry_release(bd_entry *entry);

typedef struct bd_model_counts {
    size_t states[BD_MODEL_STATE_COUNT];
    size_t skipped, fetching, loading, starting, down_since_start, with_hub_id;
    size_t texts_on_demand; /* loaded or not */
} bd_model_counts;

/* Those that serve, or will when they are asked to. */
static inline size_t bd_models_usable(const bd_model_counts *counts)
{
    return counts->states[BD_MODEL_LOADED] + counts->states[BD_MODEL_ON_DEMAND];
}

typedef struct bd_repository {
    size_t readers; /* the loops that hold it, under the publisher's lock */
    bd_model_counts counts;
    uint32_t *slots; /* a hash table of names: an entry's place plus 1, or 0 */
    size_t slot_mask;
    bool *has_media; /* for each entry, as bd_repository_next_with_media has it */
    size_t count;
    bd_entry entries[]; /* sorted by name */
} bd_repository;

/* An empty one with room for `capacity`. NULL if there is no memory. */
bd_repository *bd_repository_new(size_t capacity);

/* For one that no loop holds. They copy an entry: to the end, or over the one of its name if there is one.
 * False if there is no memory, and then the repository is only good for freeing. */
bool bd_repository_append(bd_repository *repository, const bd_entry *entry);
bool bd_repository_update(bd_repository *repository, const bd_entry *entry);

/* Accepts NULL. */
void bd_repository_free(bd_repository *repository);
BD_DEFINE_AUTO(bd_repository)

/* NULL if there is none. */
const bd_entry *bd_repository_entry(const bd_repository *repository, nd_string name);

/* The same for a client's name, which may also be a hub id, in any case as on the hub. Where several models
 * have that id, it means only one that is named after it. */
const bd_entry *bd_repository_resolve(const bd_repository *repository, nd_string name);

/* Walks the entries that take text or images, or whose files ask for that, without touching the others.
 * `after` is NULL at first, as the result is at the end. */
const bd_entry *bd_repository_next_with_media(const bd_repository *repository, const bd_entry *after);

/* That entry's own name, or `name` if there is none. */
static inline nd_string bd_repository_name(const bd_repository *repository, nd_string name)
{
    const bd_entry *entry = bd_repository_resolve(repository, name);
    return entry ? bd_string(entry->name) : name;
}

/* Lends the version that serves a client's `name`; `number` is empty for the highest. BD_NOT_FOUND, or
 * BD_UNAVAILABLE for a model that failed to load or has yet to. */
BD_MUST_USE bd_status bd_repository_find(const bd_repository *repository, nd_string name, nd_string number,
                                         bd_version **out, bd_error *err);

/* That name's entry if bd_entry_is_awaited, or else NULL. */
const bd_entry *bd_repository_awaited(const bd_repository *repository, nd_string name);

void bd_repository_each_queue(const bd_repository *repository, void (*visit)(bd_queue *queue));

/* BD_UNAVAILABLE, with the reason, if only a new process can serve its models. */
BD_MUST_USE bd_status bd_repository_check_live(const bd_repository *repository, bd_error *err);

typedef struct bd_server_hooks {
    void (*wake)(void *context);                       /* has every loop take a turn; from any thread */
    void (*loading)(void *context, const char *model); /* before each model at the start; may be NULL */
    void *context;
} bd_server_hooks;

/* Owns the latest snapshot. Begins with its first three fields. Any thread may follow it, and one at a time
 * may change it. */
typedef struct bd_publisher {
    bd_server_hooks hooks;
    pthread_mutex_t lock;
    pthread_cond_t has_no_readers;
    _Atomic(bd_repository *) latest;
    bd_repository *spare; /* NULL, or a copy of that which no loop holds */
} bd_publisher;

/* Takes over `fresh`, waits until every loop has moved on to it, and frees the one before. So what happens
 * next cannot be seen before the change, and no loop frees a snapshot. */
void bd_publisher_replace(bd_publisher *publisher, bd_repository *fresh);

/* The same for a change of one entry, in a time that does not depend on how many there are. False, with
 * nothing changed, if there is no memory. */
bool bd_publisher_update(bd_publisher *publisher, const bd_entry *entry);

/* Moves a loop's *held, which starts as NULL, on to the latest. Whether that is another. */
bool bd_publisher_follow(bd_publisher *publisher, bd_repository **held);

/* For a loop that stops while the others may still wait for a model. */
void bd_publisher_leave(bd_publisher *publisher, bd_repository **held);

/* Once its loops have stopped. */
void bd_publisher_release(bd_publisher *publisher);
