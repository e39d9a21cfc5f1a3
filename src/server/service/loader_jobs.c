/* What each of the loader's jobs does to the repository. */
#include <errno.h>

#include "base/log.h"
#include "server/service/loader_state.h"
#include "server/service/selection.h"
#include "server/service/supervisor.h"

enum {
    GONE = 1 /* the stamp of a model that has been deleted */
};

static const bd_error SUCCESS = {BD_OK};

static void unload_entry(bd_entry *entry)
{
    bd_log(BD_LOG_INFO, "model \"%s\": unloaded", entry->name);
    bd_versions_replace(&entry->versions, (bd_versions){0});
    free(entry->reason);
    entry->reason = strdup("unloaded");
    entry->is_wanted = entry->is_watched = entry->has_failed = entry->is_down_since_start = false;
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
    bd_config_unref(loader->selection);
    loader->selection = bd_config_ref(config);
    return BD_OK;
}

static bd_update update_of(bd_loader *loader, const bd_source *source, bd_update_cause cause)
{
    bd_entry *entry = bd_repository_entry(loader->repository, bd_string(source->name));
    return (bd_update){entry, source, entry->override, &loader->options, cause};
}

static void commit(bd_update *update)
{
    bd_update_commit(update);
    if (update->outcome == BD_UPDATE_UNCHANGED || update->outcome == BD_UPDATE_UNSETTLED)
        return;
    bd_entry *entry = update->entry;
    bool has_failed = update->outcome == BD_UPDATE_FAILED;
    entry->has_failed = has_failed || (update->outcome == BD_UPDATE_FOREIGN && entry->versions.count);
    entry->is_down_since_start =
        has_failed && (entry->is_down_since_start || update->cause == BD_UPDATE_AT_START);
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
    commit(update);
    if (update->outcome == BD_UPDATE_LOADED) {
        free(entry->override);
        entry->override = BD_TAKE(loader->jobs->override);
        entry->is_wanted = true;
    } else {
        bd_error_prefix(&update->error, "failed to load \"%s\"", entry->name);
    }
    bd_loader_end_job(loader, update->outcome == BD_UPDATE_LOADED ? &SUCCESS : &update->error);
}

void bd_loader_fail_unknown(nd_string name, bd_error *err)
{
    bd_error_set(err, BD_NOT_FOUND, "Request for unknown model: \"%s\" is not in a repository",
                 bd_quote(name).text);
}

/* A name is only ever compared with what the scan has found, so it cannot lead anywhere else. */
static void start_load(bd_loader *loader)
{
    const bd_source *source = bd_catalog_find(&loader->catalog, loader->jobs->name);
    if (!source) {
        bd_loader_fail_unknown(bd_string(loader->jobs->name), &loader->scan_error);
        bd_loader_end_job(loader, &loader->scan_error);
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
    if (entry && (entry->is_wanted || entry->has_failed))
        unload_entry(entry);
    bd_loader_end_job(loader, &SUCCESS);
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
    bd_loader_end_job(loader, &SUCCESS);
}

static void end_update(uv_work_t *work, BD_UNUSED int result)
{
    bd_loader *loader = work->data;
    bd_entry *entry = loader->update.entry;
    commit(&loader->update);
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
        bd_loader_end_job(loader, &bd_loader_stopped);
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
        bd_loader_end_job(loader, err);
    } else {
        loader->logged_scan_error = 0;
        (kind == JOB_LOAD ? start_load : start_round)(loader);
    }
}

void bd_loader_run_job(bd_loader *loader)
{
    uv_queue_work(loader->poll_timer.loop, &loader->work, scan_elsewhere, end_scan);
}

bd_status bd_loader_load_at_start(bd_loader *loader, bd_error *err)
{
    BD_TRY(bd_selection_scan(&loader->catalog, loader->options.config, err));
    BD_TRY(enter_sources(loader, err));
    for (size_t i = 0; i < loader->catalog.count; i++) {
        bd_update update = update_of(loader, &loader->catalog.sources[i], BD_UPDATE_AT_START);
        if (!update.entry->is_wanted)
            continue;
        bd_supervisor_loading(loader->supervisor, update.entry->name);
        bd_update_prepare(&update);
        commit(&update);
        if (update.outcome != BD_UPDATE_LOADED && update.source->is_named) {
            *err = update.error;
            return bd_error_prefix(err, "model \"%s\"", update.source->name);
        }
    }
    return BD_OK;
}
