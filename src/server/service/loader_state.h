/* src/server/service/loader_state.h: what loader.c and loader_jobs.c share. */
#pragma once

#include "server/service/loader.h"

enum {
    FIRST_RETRY_MS = BD_SETTLE_MS + 50
};

typedef enum job_kind {
    JOB_REFRESH, /* every model, and those that are not done with are watched */
    JOB_RETRY,   /* those that are watched */
    JOB_POLL,    /* every model, once */
    JOB_LOAD,
    JOB_UNLOAD,
} job_kind;

typedef struct job {
    job_kind kind;
    char *name, *override;
    bd_loader_done *done;
    void *context;
    struct job *prev, *next;
} job;

struct bd_loader {
    bd_repository *repository;
    bd_supervisor *supervisor;
    bd_version_options options, next_options; /* a job keeps the first to its end */
    bd_config *selection;                     /* the config that the entries' is_wanted last followed */
    job refresh;                              /* only to tell of its end */
    bool is_unsettled;                        /* the refresh has met files that need a second look */
    job *jobs;                                /* the first is under way if is_busy */
    bool is_busy, is_stopped;
    uv_work_t work;
    uv_timer_t poll_timer, retry_timer;
    uint64_t retry_ms;
    int closed_timers;

    bd_catalog catalog;
    bd_error scan_error;
    uint64_t logged_scan_error; /* its stamp, so that polling does not repeat it */
    size_t cursor;              /* the next source of the catalog */
    bd_update update;
};

/* loader.c */

extern const bd_error bd_loader_stopped;

/* Ends the first job, and starts the next. */
void bd_loader_end_job(bd_loader *loader, const bd_error *outcome);

/* loader_jobs.c */

BD_MUST_USE bd_status bd_loader_load_at_start(bd_loader *loader, bd_error *err);

/* Sets the first job going. It ends in a later turn of the loop. */
void bd_loader_run_job(bd_loader *loader);

void bd_loader_fail_unknown(nd_string name, bd_error *err);
