/* src/serving/loader/record.h: what the loader knows of one model, and how it brings that in line with the
 * model's files. For the loader's thread. */
#pragma once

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
    bd_error pulled;       /* how that ended */
} bd_record;

typedef enum bd_update_cause {
    BD_UPDATE_AT_START,
    BD_UPDATE_BY_CALL,
    BD_UPDATE_IF_CHANGED,
} bd_update_cause;

typedef struct bd_update {
    const bd_source *source;
    const char *override;    /* NULL, or what stands in for config.pbtxt */
    bd_load_options options; /* with only the config, the scheduler and request_bytes set */
    bd_update_cause cause;
} bd_update;

typedef enum bd_update_outcome {
    BD_UPDATE_UNCHANGED,
    BD_UPDATE_UNSETTLED,
    BD_UPDATE_FETCHING,
    BD_UPDATE_LOADED,
    BD_UPDATE_FAILED, /* or it is foreign */
} bd_update_outcome;

/* Loads the versions whose files or settings have changed, and swaps all of them at once or leaves them all.
 * *err says why it is foreign or has failed. */
bd_update_outcome bd_record_update(bd_record *record, const bd_update *update, bd_error *err);

/* Whether a model of the hub must wait for a download, which this starts as soon as few others run. */
bool bd_record_fetch(bd_record *record, const bd_source *source, bd_download_hook hook);

/* Takes the outcome of its download, if that has ended. */
void bd_record_collect_download(bd_record *record);

void bd_record_cancel_download(bd_record *record);

/* Notes its files' stamp, and returns whether that has been the same for BD_SETTLE_MS. */
bool bd_record_see(bd_record *record, uint64_t stamp);

/* Takes over `fresh`. Versions that it leaves out answer the calls that they have without delay. */
void bd_record_serve(bd_record *record, bd_versions fresh);

void bd_record_release(bd_record *record);
