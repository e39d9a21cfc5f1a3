/* src/serving/loader/model_set.h: the loader's records, and how its threads share them.
 *
 * `lock` guards the set, the records and the publisher, and no loop ever takes it. It is given up while files
 * are read: the reader first claims the record, and nobody else changes or drops that meanwhile. Only the
 * loader's own thread adds and drops records. These functions need the lock. */
#pragma once

#include "serving/loader/record.h"

/* The caller sets the first five fields, and zeroes the rest. */
typedef struct bd_model_set {
    bd_publisher *publisher;
    bd_load_options options;        /* as in a bd_update */
    bd_download_hook download_hook; /* asks for a BD_ROUND_FETCH */
    pthread_mutex_t lock;
    pthread_cond_t has_unclaimed;

    bd_record **records; /* sorted by name */
    size_t count;
    bd_config *selection;   /* the config that is_wanted last followed */
    bd_catalog_watch watch; /* of the last scan; the loader's own thread's */
    bd_heap evictable;      /* the records that are loaded on demand, by their last known use */
    uint64_t walk_count;    /* of the searches through ensembles' members */

    /* Any thread may read these. */
    _Atomic uint64_t bytes, byte_limit; /* of the models that are loaded or loading; a limit of 0 is none */
    _Atomic uint64_t load_count, eviction_count;
    _Atomic uint64_t scan_error_stamp; /* of the message that was logged, or 0 */
    atomic_bool is_stopped;            /* any thread may set it, to end a round early */
    atomic_bool has_failed_start;      /* and then start_error */
    bd_error start_error;
} bd_model_set;

/* NULL if there is none. */
bd_record *bd_model_set_find(const bd_model_set *set, const char *name);

/* Notes where a model is. If it is new, it gets a record with no versions. *out is claimed. */
BD_MUST_USE bd_status bd_model_set_enter(bd_model_set *set, const bd_source *source, bd_record **out,
                                         bd_error *err);

/* Waits, without the lock, until no other thread has the record. */
void bd_model_set_claim(bd_model_set *set, bd_record *record);
void bd_model_set_unclaim(bd_model_set *set, bd_record *record);

/* Publishes the first snapshot. Until then the other two do nothing. */
BD_MUST_USE bd_status bd_model_set_publish_first(const bd_model_set *set, bd_error *err);

/* Both return once every loop has seen the change: of which models there are, or of one model. */
void bd_model_set_publish_all(const bd_model_set *set);
void bd_model_set_publish(const bd_model_set *set, const bd_record *record);

/* Later failures are only logged. The entry goes on starting, so that the server never says it is ready. */
void bd_model_set_fail_start(bd_model_set *set, const bd_error *err);

/* With no thread left, and so no lock. */
void bd_model_set_release(bd_model_set *set);
