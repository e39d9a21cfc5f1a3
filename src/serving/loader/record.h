/* src/serving/loader/record.h: what the loader knows of one model, and how it brings that in line with the
 * model's files. serving/loader/model_set.h says how threads share it. */
#pragma once

#include "batching/heap.h"
#include "serving/catalog/data_watch.h"
#include "serving/loader/download.h"
#include "serving/repository/repository.h"

enum {
    BD_SETTLE_MS = 200 /* for which files must stay as they are, unless the update was asked for by name */
};

typedef struct bd_record {
    bd_entry entry;               /* the part that is published */
    char *path;                   /* as bd_source_origin gives it */
    char *override;               /* the config that a load call gave; else NULL */
    uint64_t tried_stamp;         /* of its files at the last attempt to load them */
    uint64_t seen_stamp, seen_ns; /* at the last look, and since when */
    bool is_watched;              /* a SIGHUP has not yet had its effect on it */
    bd_data_watch data_watch;
    bd_download *download; /* NULL unless one is under way */
    bool has_pulled;       /* so the hub is not asked again before a SIGHUP or a load call */
    bd_error *pulled;      /* how that ended, or NULL */
    bool is_named;         /* as its source is */
    bool is_claimed;
    uint64_t pause_s, paused_until_ns; /* after a failure, in which requests do not have it tried again */

    char *members; /* an argz vector of the models that its config names, if it is an ensemble */
    size_t members_size;
    uint64_t members_stamp;   /* of what those served at the last look */
    bool is_implied;          /* it is wanted only as a member of an ensemble */
    bool is_unloaded_by_call; /* so only a load call brings it back as one */
    uint64_t walk;            /* the last search through members that has reached it, and how far down */
    int walk_depth;

    uint64_t bytes;                          /* that it counts as against max_model_memory */
    uint64_t measured_bytes, measured_stamp; /* at its last load, and of those files */
    bd_heap_node place;                      /* among the evictable */
    struct bd_record *next;                  /* in a list that lasts only while the lock is held */
} bd_record;

typedef enum bd_update_cause {
    BD_UPDATE_AT_START,
    BD_UPDATE_BY_CALL,
    BD_UPDATE_IF_CHANGED,
    BD_UPDATE_ON_DEMAND,
} bd_update_cause;

typedef struct bd_update {
    const bd_source *source;
    const char *override;    /* NULL, or what stands in for config.pbtxt */
    bd_load_options options; /* with only the config, the scheduler and request_bytes set */
    bd_update_cause cause;
} bd_update;

/* These two read files, so they are for a claimed record, without the lock. The caller releases *manifest and
 * *out whatever happens. `load` shares the versions whose files and settings have not changed. */
BD_MUST_USE bd_status bd_record_read_manifest(bd_record *record, const bd_update *update,
                                              bd_manifest *manifest, bd_error *err);
BD_MUST_USE bd_status bd_record_load(bd_record *record, const bd_update *update, const bd_manifest *manifest,
                                     bd_versions *out, bd_error *err);

/* Whether a model of the hub must wait for a download, which this starts as soon as few others run. */
bool bd_record_fetch(bd_record *record, const bd_source *source, bd_download_hook hook);

/* Takes the outcome of its download, if that has ended. */
void bd_record_collect_download(bd_record *record);

void bd_record_cancel_download(bd_record *record);

/* Notes its files' stamp, and returns whether that has been the same for BD_SETTLE_MS. */
bool bd_record_see(bd_record *record, uint64_t stamp);

/* Takes over `fresh`. Versions that it leaves out answer the calls that they have without delay. */
void bd_record_serve(bd_record *record, bd_versions fresh);

void bd_record_free(bd_record *record);
