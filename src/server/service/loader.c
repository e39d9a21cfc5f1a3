#include "server/service/loader.h"

#include <errno.h>
#include <utlist.h>

#include "base/log.h"
#include "server/service/selection.h"
#include "server/service/supervisor.h"

enum {
    FIRST_RETRY_MS = BD_SETTLE_MS + 50,
    LAST_RETRY_MS = 64000, /* the wait doubles while nothing changes, so that an idle server goes quiet */
    GONE = 1,              /* the stamp of a model that has been deleted */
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

static const bd_error SUCCESS = {BD_OK}, NO_MEMORY = {BD_NO_MEMORY, "out of memory"},
                      STOPPED = {BD_UNAVAILABLE, "the server is shutting down"};

static void start_job(bd_loader *loader);
static void add_round(bd_loader *loader, job_kind kind);

/* Keeps a reference to the config. All zeros gives it up. */
static void set_options(bd_version_options *options, const bd_version_options *fresh)
{
    bd_config *old = (bd_config *)options->config;
    *options = *fresh;
    if (fresh->config)
        bd_config_retain(fresh->config);
    bd_config_free(old);
}

static void unload_entry(bd_entry *entry)
{
    bd_log(BD_LOG_INFO, "model \"%s\": unloaded", entry->name);
    bd_versions_replace(&entry->versions, (bd_versions){0});
    free(entry->reason);
    entry->reason = strdup("unloaded");
    entry->is_wanted = entry->is_watched = false;
    entry->tried_stamp = 0;
}

/* What load and unload requests have done stays, unless the config changes its mind about that model. */
static void select_source(bd_loader *loader, const bd_source *source)
{
    bd_entry *entry = bd_repository_entry(loader->repository, bd_string(source->name));
    bool was_included = loader->selection && bd_selection_includes(loader->selection, source->name);
    bool is_included = bd_selection_includes(loader->options.config, source->name);
    if (source->is_named) {
        entry->is_wanted |= !entry->reason;
    } else if (is_included && !was_included && !entry->is_wanted) {
        free(BD_TAKE(entry->reason)); /* or it would count as failed until it has loaded */
        entry->is_wanted = true;
    } else if (was_included && !is_included && entry->is_wanted) {
        unload_entry(entry);
    }
}

static bd_status enter_sources(bd_loader *loader, bd_error *err)
{
    const bd_config *config = loader->options.config;
    for (size_t i = 0; i < loader->catalog.count; i++) {
        const bd_source *source = &loader->catalog.sources[i];
        BD_TRY(bd_repository_add(loader->repository, source, !bd_selection_is_explicit(config), err));
        select_source(loader, source);
    }
    bd_config_free(loader->selection);
    loader->selection = bd_config_retain(config);
    return BD_OK;
}

static bd_update update_of(bd_loader *loader, const bd_source *source, bd_update_cause cause)
{
    bd_entry *entry = bd_repository_entry(loader->repository, bd_string(source->name));
    return (bd_update){entry, source, entry->override, &loader->options, cause};
}

static void tell(job *ended, const bd_error *outcome)
{
    if (ended->done)
        BD_TAKE(ended->done)(ended->context, outcome);
}

static void job_free(job *ended)
{
    if (ended) {
        free(ended->name);
        free(ended->override);
    }
    free(ended);
}
BD_DEFINE_AUTO(job)

static void poll_now(uv_timer_t *timer)
{
    add_round(timer->data, JOB_POLL);
}

static void retry_now(uv_timer_t *timer)
{
    add_round(timer->data, JOB_RETRY);
}

static void plan_poll(bd_loader *loader)
{
    uint64_t interval_ms = bd_config_milliseconds(loader->options.config, BD_KEY_POLL_INTERVAL);
    if (interval_ms)
        uv_timer_start(&loader->poll_timer, poll_now, interval_ms, 0);
    else
        uv_timer_stop(&loader->poll_timer);
}

static void plan_retry(bd_loader *loader)
{
    bool is_any_watched = false;
    for (size_t i = 0; i < loader->repository->count; i++)
        is_any_watched |= loader->repository->entries[i].is_watched;
    if (is_any_watched && loader->retry_ms <= LAST_RETRY_MS)
        uv_timer_start(&loader->retry_timer, retry_now, loader->retry_ms, 0);
    loader->retry_ms *= 2;
}

static bool has_job(const job *first, job_kind kind)
{
    while (first && first->kind != kind)
        first = first->next;
    return first;
}

/* NOLINTBEGIN(misc-no-recursion): each turn passes through the event loop */
static void end_job(bd_loader *loader, const bd_error *outcome)
{
    BD_AUTO(job) ended = loader->jobs;
    DL_DELETE(loader->jobs, ended);
    tell(ended, outcome);
    bd_catalog_release(&loader->catalog);
    loader->is_busy = false;
    if (loader->is_stopped)
        return;
    if (ended->kind == JOB_POLL || ended->kind == JOB_REFRESH)
        plan_poll(loader);
    if (ended->kind == JOB_REFRESH || ended->kind == JOB_RETRY)
        plan_retry(loader);
    bool is_refreshed = ended->kind == JOB_RETRY || (ended->kind == JOB_REFRESH && !loader->is_unsettled);
    if (is_refreshed && !has_job(loader->jobs, JOB_REFRESH))
        tell(&loader->refresh, outcome);
    else if (!loader->refresh.done)
        bd_supervisor_serving(loader->supervisor);
    start_job(loader);
}

static void prepare_elsewhere(uv_work_t *work)
{
    bd_update_prepare(&((bd_loader *)work->data)->update);
}

static void end_load(uv_work_t *work, BD_UNUSED int result)
{
    bd_loader *loader = work->data;
    bd_update *update = &loader->update;
    bd_entry *entry = update->entry;
    bd_update_commit(update);
    if (update->outcome == BD_UPDATE_LOADED) {
        free(entry->override);
        entry->override = BD_TAKE(loader->jobs->override);
        entry->is_wanted = true;
    } else {
        bd_error_prefix(&update->error, "failed to load \"%s\"", entry->name);
    }
    end_job(loader, update->outcome == BD_UPDATE_LOADED ? &SUCCESS : &update->error);
}

static void fail_unknown(nd_string name, bd_error *err)
{
    bd_error_set(err, BD_NOT_FOUND, "Request for unknown model: \"%s\" is not in a repository",
                 bd_quote(name).text);
}

/* A name is only ever compared with what the scan has found, so it cannot lead anywhere else. */
static void start_load(bd_loader *loader)
{
    const bd_source *source = bd_catalog_find(&loader->catalog, loader->jobs->name);
    if (!source) {
        fail_unknown(bd_string(loader->jobs->name), &loader->scan_error);
        end_job(loader, &loader->scan_error);
        return;
    }
    loader->update = update_of(loader, source, BD_UPDATE_BY_CALL);
    loader->update.override = loader->jobs->override;
    uv_queue_work(loader->poll_timer.loop, &loader->work, prepare_elsewhere, end_load);
}

/* As in Triton, it succeeds for any name. */
static void unload(bd_loader *loader)
{
    bd_entry *entry = bd_repository_entry(loader->repository, bd_string(loader->jobs->name));
    if (entry && entry->is_wanted)
        unload_entry(entry);
    end_job(loader, &SUCCESS);
}

static bool is_due(const bd_entry *entry, job_kind kind)
{
    return entry->is_wanted && (kind != JOB_RETRY || entry->is_watched);
}

static void end_update(uv_work_t *work, int result);

static void continue_round(bd_loader *loader)
{
    while (!loader->is_stopped && loader->cursor < loader->catalog.count) {
        loader->update = update_of(loader, &loader->catalog.sources[loader->cursor++], BD_UPDATE_IF_CHANGED);
        if (is_due(loader->update.entry, loader->jobs->kind)) {
            uv_queue_work(loader->poll_timer.loop, &loader->work, prepare_elsewhere, end_update);
            return;
        }
    }
    end_job(loader, &SUCCESS);
}

static void end_update(uv_work_t *work, BD_UNUSED int result)
{
    bd_loader *loader = work->data;
    bd_entry *entry = loader->update.entry;
    bd_update_commit(&loader->update);
    loader->is_unsettled |= loader->update.outcome == BD_UPDATE_UNSETTLED;
    if (loader->update.outcome == BD_UPDATE_UNSETTLED)
        loader->retry_ms = FIRST_RETRY_MS;
    else if (!entry->reason || entry->is_foreign)
        entry->is_watched = false;
    continue_round(loader);
}

/* For one that the scan has not found. A folder that is still there but holds no model may be in the middle
 * of a copy, so it goes on serving. */
static bool is_gone(bd_loader *loader, bd_entry *entry)
{
    if (!is_due(entry, loader->jobs->kind))
        return false;
    bool is_missing = stat(entry->path, &(struct stat){0}) != 0 && errno == ENOENT;
    bool has_settled = bd_entry_see(entry, is_missing ? GONE : 0);
    loader->is_unsettled |= !has_settled;
    return is_missing && has_settled;
}

static void drop_deleted(bd_loader *loader)
{
    for (size_t i = loader->repository->count; i-- > 0;) {
        bd_entry *entry = &loader->repository->entries[i];
        if (bd_catalog_find(&loader->catalog, entry->name))
            continue;
        if (entry->versions.count) {
            bool is_configured = bd_selection_reaches(loader->options.config, entry);
            if (is_configured && !is_gone(loader, entry))
                continue;
            bd_log(BD_LOG_INFO, "model \"%s\": unloaded, as %s is %s", entry->name, entry->path,
                   is_configured ? "gone" : "no longer in the config");
        }
        bd_repository_remove(loader->repository, entry);
    }
}

static void start_round(bd_loader *loader)
{
    if (loader->jobs->kind == JOB_REFRESH) {
        loader->retry_ms = FIRST_RETRY_MS;
        for (size_t i = 0; i < loader->repository->count; i++) {
            bd_entry *entry = &loader->repository->entries[i];
            entry->is_watched = entry->is_wanted;
            if (entry->reason && !entry->is_foreign)
                entry->tried_stamp = 0; /* the cause may have been outside its files */
        }
    }
    drop_deleted(loader);
    loader->cursor = 0;
    continue_round(loader);
}

static void scan_elsewhere(uv_work_t *work)
{
    bd_loader *loader = work->data;
    loader->catalog.is_quiet = true;
    loader->scan_error.status =
        bd_catalog_scan(&loader->catalog, loader->options.config, &loader->scan_error);
}

static void end_scan(uv_work_t *work, BD_UNUSED int result)
{
    bd_loader *loader = work->data;
    bd_error *err = &loader->scan_error;
    job_kind kind = loader->jobs->kind;
    if (loader->is_stopped) {
        end_job(loader, &STOPPED);
        return;
    }
    bool is_scanned = err->status == BD_OK && enter_sources(loader, err) == BD_OK;
    if (kind == JOB_UNLOAD) {
        unload(loader);
    } else if (!is_scanned) {
        uint64_t stamp = bd_text_stamp(bd_string(err->message));
        if (kind == JOB_REFRESH || stamp != loader->logged_scan_error)
            bd_log(BD_LOG_ERROR, "%s; the models stay as they are", err->message);
        loader->logged_scan_error = stamp;
        end_job(loader, err);
    } else {
        loader->logged_scan_error = 0;
        (kind == JOB_LOAD ? start_load : start_round)(loader);
    }
}

static void start_job(bd_loader *loader)
{
    if (!loader->jobs || loader->is_busy)
        return;
    loader->is_busy = true;
    if (loader->jobs->kind == JOB_REFRESH) {
        set_options(&loader->options, &loader->next_options);
        uv_timer_stop(&loader->retry_timer);
        loader->is_unsettled = false;
    }
    uv_queue_work(loader->poll_timer.loop, &loader->work, scan_elsewhere, end_scan);
}
/* NOLINTEND(misc-no-recursion) */

static void add_job(bd_loader *loader, job *added)
{
    DL_APPEND(loader->jobs, added);
    start_job(loader);
}

static void add_round(bd_loader *loader, job_kind kind)
{
    if (loader->jobs && has_job(loader->jobs->next, kind))
        return;
    job *round = calloc(1, sizeof *round);
    if (!round) {
        bd_log(BD_LOG_ERROR, "out of memory; the models stay as they are");
        plan_poll(loader);
        tell(&loader->refresh, &NO_MEMORY);
        return;
    }
    round->kind = kind;
    add_job(loader, round);
}

void bd_loader_refresh(bd_loader *loader, const bd_version_options *options, bd_loader_done *done,
                       void *context)
{
    if (loader->is_stopped)
        return;
    set_options(&loader->next_options, options);
    loader->refresh = (job){.done = done, .context = context};
    add_round(loader, JOB_REFRESH);
}

static bd_status new_call_job(nd_string name, nd_string config, job **out, bd_error *err)
{
    if (name.size == 0 || memchr(name.bytes, 0, name.size)) {
        fail_unknown(name, err);
        return BD_NOT_FOUND;
    }
    if (config.size && memchr(config.bytes, 0, config.size))
        return bd_fail(err, BD_INVALID, "the config holds a zero byte");
    BD_AUTO(job) fresh = calloc(1, sizeof *fresh);
    if (!fresh)
        return bd_no_memory(err);
    fresh->name = strndup(name.bytes, name.size);
    fresh->override = config.size ? strndup(config.bytes, config.size) : NULL;
    if (!fresh->name || (config.size && !fresh->override))
        return bd_no_memory(err);
    *out = BD_TAKE(fresh);
    return BD_OK;
}

static void add_call(bd_loader *loader, job_kind kind, nd_string name, nd_string config, bd_loader_done *done,
                     void *context)
{
    bd_error err = STOPPED;
    job *call;
    if (loader->is_stopped || new_call_job(name, config, &call, &err) != BD_OK) {
        done(context, &err);
        return;
    }
    call->kind = kind;
    call->done = done;
    call->context = context;
    add_job(loader, call);
}

void bd_loader_load(bd_loader *loader, nd_string name, nd_string config, bd_loader_done *done, void *context)
{
    add_call(loader, JOB_LOAD, name, config, done, context);
}

void bd_loader_unload(bd_loader *loader, nd_string name, bd_loader_done *done, void *context)
{
    add_call(loader, JOB_UNLOAD, name, (nd_string){0}, done, context);
}

static bd_status load_at_start(bd_loader *loader, bd_error *err)
{
    BD_TRY(bd_selection_scan(&loader->catalog, loader->options.config, err));
    BD_TRY(enter_sources(loader, err));
    for (size_t i = 0; i < loader->catalog.count; i++) {
        bd_update update = update_of(loader, &loader->catalog.sources[i], BD_UPDATE_AT_START);
        if (!update.entry->is_wanted)
            continue;
        bd_supervisor_loading(loader->supervisor, update.entry->name);
        bd_update_prepare(&update);
        bd_update_commit(&update);
        if (update.outcome != BD_UPDATE_LOADED && update.source->is_named) {
            *err = update.error;
            return bd_error_prefix(err, "model \"%s\"", update.source->name);
        }
    }
    return BD_OK;
}

bd_status bd_loader_start(bd_repository *repository, const bd_version_options *options, uv_loop_t *loop,
                          bd_supervisor *supervisor, bd_loader **out, bd_error *err)
{
    bd_loader *loader = *out = calloc(1, sizeof *loader);
    if (!loader)
        return bd_no_memory(err);
    loader->repository = repository;
    loader->supervisor = supervisor;
    set_options(&loader->options, options);
    uv_timer_init(loop, &loader->poll_timer);
    uv_timer_init(loop, &loader->retry_timer);
    loader->work.data = loader->poll_timer.data = loader->retry_timer.data = loader;
    bd_status status = load_at_start(loader, err);
    bd_catalog_release(&loader->catalog);
    plan_poll(loader);
    return status;
}

void bd_loader_stop(bd_loader *loader)
{
    loader->is_stopped = true;
    uv_timer_stop(&loader->poll_timer);
    uv_timer_stop(&loader->retry_timer);
    for (job *waiting = loader->jobs; waiting; waiting = waiting->next)
        tell(waiting, &STOPPED);
}

bool bd_loader_is_busy(const bd_loader *loader)
{
    return loader->is_busy;
}

static void count_closed(uv_handle_t *timer)
{
    bd_loader *loader = timer->data;
    if (++loader->closed_timers == 2)
        free(loader);
}

void bd_loader_free(bd_loader *loader)
{
    if (!loader)
        return;
    for (job *next; loader->jobs; loader->jobs = next) {
        next = loader->jobs->next;
        job_free(loader->jobs);
    }
    set_options(&loader->options, &(bd_version_options){0});
    set_options(&loader->next_options, &(bd_version_options){0});
    bd_config_free(loader->selection);
    uv_close((uv_handle_t *)&loader->poll_timer, count_closed);
    uv_close((uv_handle_t *)&loader->retry_timer, count_closed);
}
