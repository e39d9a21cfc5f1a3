#include "serving/loader/jobs.h"

#include <errno.h>
#include <utlist.h>

#include "base/lock.h"
#include "base/log.h"
#include "serving/loader/ensembles.h"
#include "serving/loader/eviction.h"
#include "serving/loader/kinds.h"
#include "serving/loader/selection.h"
#include "serving/loader/update.h"

enum {
    GONE = 1, /* the stamp of a model that has been deleted */
};

static void select_demand(bd_model_set *set, bd_record *record, const bd_source *source)
{
    bd_entry *entry = &record->entry;
    bool is_on_demand = bd_selection_defers(set->options.config, source->name);
    if (is_on_demand && !entry->is_on_demand && !entry->versions.count) {
        pthread_mutex_unlock(&set->lock);
        bool takes_text = bd_kinds_suggest_text(source);
        pthread_mutex_lock(&set->lock);
        entry->takes_text = takes_text;
    }
    entry->is_on_demand = is_on_demand;
    entry->is_down_since_start &= !is_on_demand;
    bd_eviction_settle(set, record);
}

/* What load and unload calls have done stays, unless the config now selects that model differently. */
static void select_source(bd_model_set *set, bd_record *record, const bd_source *source)
{
    bd_entry *entry = &record->entry;
    bool was_included = set->selection && bd_selection_includes(set->selection, source->name);
    bool is_included = bd_selection_includes(set->options.config, source->name);
    record->is_implied &= !is_included;
    if (source->is_named) {
        entry->is_wanted |= !entry->reason;
    } else if (is_included && !was_included && !entry->is_wanted) {
        free(BD_TAKE(entry->reason)); /* or it would count as failed until it has loaded */
        entry->is_wanted = true;
    } else if (was_included && !is_included && entry->is_wanted) {
        record->is_implied = bd_ensembles_need(set, record);
        if (!record->is_implied)
            bd_model_unload(set, record);
    }
    select_demand(set, record, source);
}

static bd_status enter_sources(bd_model_set *set, bd_catalog *catalog, bd_error *err)
{
    bool has_same_config = set->selection == set->options.config;
    for (const bd_source *source = catalog->sources; source < catalog->sources + catalog->count; source++) {
        bd_record *record = bd_model_set_find(set, source->name);
        if (record && record->is_claimed && has_same_config &&
            strcmp(record->path, bd_source_origin(source)) == 0)
            continue; /* nothing would change, so there is no need to wait for its load */
        BD_TRY(bd_model_set_enter(set, source, &record, err));
        select_source(set, record, source);
        bd_model_set_unclaim(set, record);
    }
    bd_config_unref(set->selection);
    set->selection = bd_config_ref(set->options.config);
    set->watch = catalog->watch;
    set->watch.is_doubtful |= set->count != catalog->count; /* a round has yet to drop the others */
    catalog->watch = (bd_catalog_watch){0};
    bd_model_set_publish_all(set);
    return BD_OK;
}

static bd_status scan(bd_model_set *set, bd_catalog *catalog, bd_error *err)
{
    for (size_t i = 0; i < set->count; i++) /* first, so that the scan sees all that they have brought */
        if (!set->records[i]->is_claimed)
            bd_record_collect_download(set->records[i]);
    bd_catalog_watch_release(&set->watch);
    catalog->is_quiet = true;
    pthread_mutex_unlock(&set->lock);
    bd_status status = bd_catalog_scan(catalog, set->options.config, err);
    pthread_mutex_lock(&set->lock);
    return status != BD_OK || set->is_stopped ? status : enter_sources(set, catalog, err);
}

/* A model that is not loaded is looked at when it loads, so on demand a scan is only for the names. */
static bool needs_scan(bd_model_set *set)
{
    if (!bd_selection_is_on_demand(set->options.config))
        return true;
    pthread_mutex_unlock(&set->lock);
    bool is_current = bd_catalog_watch_is_current(&set->watch);
    pthread_mutex_lock(&set->lock);
    return !is_current;
}

bool bd_job_is_starting(const bd_model_set *set)
{
    for (size_t i = 0; i < set->count && !set->has_failed_start; i++)
        if (set->records[i]->entry.is_starting)
            return true;
    return false;
}

/* Polling does not repeat an error in the log. False if the scan fails or the loader has stopped. */
static bool scan_and_log(bd_model_set *set, bd_catalog *catalog, bool repeats_error, bd_error *err)
{
    uint64_t stamp = scan(set, catalog, err) == BD_OK ? 0 : bd_string_stamp(bd_string(err->message));
    bool is_new = atomic_exchange(&set->scan_error_stamp, stamp) != stamp;
    if (stamp && bd_job_is_starting(set))
        bd_model_set_fail_start(set, err);
    else if (stamp && (is_new || repeats_error))
        bd_log(BD_LOG_ERROR, "%s; the models stay as they are", err->message);
    return !stamp && !set->is_stopped;
}

/* For a claimed record. `source` is NULL if there was no scan. */
static bd_update_outcome update(bd_model_set *set, bd_record *record, const bd_source *source,
                                const char *override, bd_update_cause cause, bd_error *err)
{
    return source ? bd_model_update(set, record, source, override, cause, err)
                  : bd_model_update_in_place(set, record, override, cause, err);
}

/* No other thread runs yet, so it needs no claims. */
bd_status bd_job_start(bd_model_set *set, bd_error *err)
{
    BD_AUTO_CATALOG catalog = {0};
    BD_LOCK(&set->lock);
    BD_TRY(bd_selection_scan(&catalog, set->options.config, err));
    BD_TRY(enter_sources(set, &catalog, err));
    for (const bd_source *source = catalog.sources; source < catalog.sources + catalog.count; source++) {
        bd_record *record = bd_model_set_find(set, source->name);
        bool was_tried = record->entry.versions.count || (record->entry.reason && !source->is_named);
        if (!record->entry.is_wanted || record->entry.is_on_demand || was_tried) /* as an ensemble's member */
            continue;
        const bd_server_hooks *hooks = &set->publisher->hooks;
        if (hooks->loading)
            hooks->loading(hooks->context, source->name);
        if (update(set, record, source, NULL, BD_UPDATE_AT_START, err) == BD_UPDATE_FAILED &&
            source->is_named)
            return bd_error_prefix(err, "model \"%s\"", source->name);
    }
    return bd_model_set_publish_first(set, err);
}

bd_status bd_job_try_each(bd_model_set *set, bd_error *err)
{
    BD_LOCK(&set->lock);
    for (size_t i = 0; i < set->count; i++) {
        bd_record *record = set->records[i];
        if (bd_entry_is_awaited(&record->entry) &&
            update(set, record, NULL, NULL, BD_UPDATE_AT_START, err) == BD_UPDATE_FAILED && record->is_named)
            return bd_error_prefix(err, "model \"%s\"", record->entry.name);
    }
    return BD_OK;
}

bd_status bd_job_fail_unknown(nd_string name, bd_error *err)
{
    return bd_fail(err, BD_NOT_FOUND, "Request for unknown model: \"%s\" is not in a repository",
                   bd_quote(name).text);
}

static bd_status load(bd_model_set *set, bd_record *record, const bd_source *source, char **override,
                      bd_error *err)
{
    const char *name = record->entry.name;
    record->has_pulled &= record->entry.is_fetching;
    bd_update_outcome outcome = update(set, record, source, *override, BD_UPDATE_BY_CALL, err);
    if (outcome == BD_UPDATE_FAILED || outcome == BD_UPDATE_CROWDED)
        return bd_error_prefix(err, "failed to load \"%s\"", name);
    record->is_implied = false;
    free(record->override);
    record->override = BD_TAKE(*override);
    if (outcome == BD_UPDATE_FETCHING)
        return bd_fail(err, BD_UNAVAILABLE, "model \"%s\" is being downloaded, and will load after that",
                       name);
    return BD_OK;
}

/* A name is only ever compared with what a scan has found, so it cannot lead anywhere else. */
bd_status bd_job_load(bd_model_set *set, const char *name, char **override, bd_error *err)
{
    BD_AUTO_CATALOG catalog = {0};
    BD_LOCK(&set->lock);
    bool scans = needs_scan(set);
    if (scans && !scan_and_log(set, &catalog, false, err))
        return err->status;
    const bd_source *source = bd_catalog_find(&catalog, name);
    bd_record *record = bd_model_set_find(set, name);
    if (!record || (scans && !source))
        return bd_job_fail_unknown(bd_string(name), err);
    bd_model_set_claim(set, record);
    bd_status status = load(set, record, source, override, err);
    bd_model_set_unclaim(set, record);
    bd_ensembles_review(set);
    return status;
}

void bd_job_unload(bd_model_set *set, const char *name, bool with_members)
{
    BD_AUTO_CATALOG catalog = {0};
    BD_LOCK(&set->lock);
    if (needs_scan(set))
        (void)scan(set, &catalog, &(bd_error){0}); /* a model that is known needs no scan */
    bd_record *record = bd_model_set_find(set, name);
    if (!record)
        return;
    bd_model_set_claim(set, record);
    if ((record->entry.is_wanted || record->entry.has_failed) && !set->is_stopped)
        bd_model_unload(set, record);
    record->is_unloaded_by_call = !record->entry.is_wanted;
    bd_model_set_unclaim(set, record);
    bd_ensembles_review(set);
    if (with_members && !set->is_stopped)
        bd_ensembles_unload_members(set, record);
}

static bool is_due(const bd_record *record, bd_round round)
{
    const bd_entry *entry = &record->entry;
    if (round == BD_ROUND_FETCH)
        return entry->is_fetching;
    return entry->is_wanted && !bd_entry_is_awaited(entry) && (round != BD_ROUND_RETRY || record->is_watched);
}

/* For one that the scan has not found. A folder that is still there but holds no model may be in the middle
 * of a copy, so it goes on serving. */
static bool is_gone(bd_record *record, bool *is_unsettled)
{
    bool is_missing = stat(record->path, &(struct stat){0}) != 0 && errno == ENOENT;
    bool has_settled = bd_record_see(record, is_missing ? GONE : 0);
    *is_unsettled |= !has_settled;
    return is_missing && has_settled;
}

static bool is_dropped(const bd_model_set *set, bd_record *record, bd_round round, bool *is_unsettled)
{
    *is_unsettled |= record->is_claimed;
    if (record->is_claimed)
        return false;
    return !record->entry.versions.count ||
           !bd_selection_reaches(set->options.config, record->entry.name, record->path) ||
           (is_due(record, round) && is_gone(record, is_unsettled));
}

static void drop_deleted(bd_model_set *set, const bd_catalog *catalog, bd_round round, bool *is_unsettled)
{
    bd_record *dropped = NULL;
    size_t kept = 0;
    for (size_t i = 0; i < set->count; i++) {
        bd_record *record = set->records[i];
        if (bd_catalog_find(catalog, record->entry.name) || !is_dropped(set, record, round, is_unsettled))
            set->records[kept++] = record;
        else
            LL_PREPEND(dropped, record);
    }
    set->count = kept;
    if (dropped)
        bd_model_set_publish_all(set);
    for (bd_record *next; dropped; dropped = next) {
        next = dropped->next;
        const char *name = dropped->entry.name;
        bool serves = dropped->entry.versions.count;
        bd_record_serve(dropped, (bd_versions){0});
        bd_eviction_settle(set, dropped);
        if (serves)
            bd_log(BD_LOG_INFO, "model \"%s\": unloaded, as %s is %s", name, dropped->path,
                   bd_selection_reaches(set->options.config, name, dropped->path)
                       ? "gone"
                       : "no longer in the config");
        bd_record_free(dropped);
    }
}

static void begin_refresh(bd_record *record)
{
    record->is_watched = is_due(record, BD_ROUND_REFRESH);
    if (!record->is_claimed)
        record->has_pulled &= record->entry.is_fetching;
    if (record->entry.reason && !record->entry.is_foreign)
        record->tried_stamp = 0; /* the cause may have been outside its files */
}

static void update_if_due(bd_model_set *set, bd_record *record, const bd_source *source, bd_round round,
                          bd_round_outcome *result)
{
    record->is_watched &= !bd_entry_is_awaited(&record->entry);
    if (!is_due(record, round))
        return;
    bd_model_set_claim(set, record);
    bool was_fetching = record->entry.is_fetching;
    /* A request's thread may have ended the download since the scan, whose source is then out of date. */
    bd_update_outcome outcome = is_due(record, round)
                                    ? update(set, record, record->entry.is_on_demand ? NULL : source,
                                             record->override, BD_UPDATE_IF_CHANGED, &(bd_error){0})
                                    : BD_UPDATE_UNCHANGED;
    bd_model_set_unclaim(set, record);
    result->has_loaded |= outcome == BD_UPDATE_LOADED;
    result->has_loaded_download |= was_fetching && outcome == BD_UPDATE_LOADED && !record->entry.is_on_demand;
    if (outcome == BD_UPDATE_UNSETTLED)
        result->awaits_files = true;
    else if (outcome != BD_UPDATE_CROWDED && (!record->entry.reason || record->entry.is_foreign))
        record->is_watched = false;
}

bd_round_outcome bd_job_round(bd_model_set *set, bd_round round)
{
    BD_AUTO_CATALOG catalog = {0};
    bd_error err;
    bd_round_outcome result = {0};
    BD_LOCK(&set->lock);
    if (round != BD_ROUND_REFRESH && !needs_scan(set)) {
        for (size_t i = 0; i < set->count && !set->is_stopped; i++)
            update_if_due(set, set->records[i], NULL, round, &result);
        bd_ensembles_review(set);
        return result;
    }
    if (!scan_and_log(set, &catalog, round == BD_ROUND_REFRESH, &err))
        return result;
    for (size_t i = 0; round == BD_ROUND_REFRESH && i < set->count; i++)
        begin_refresh(set->records[i]);
    drop_deleted(set, &catalog, round, &result.awaits_deletion);
    for (size_t i = 0; i < catalog.count && !set->is_stopped; i++)
        update_if_due(set, bd_model_set_find(set, catalog.sources[i].name), &catalog.sources[i], round,
                      &result);
    bd_ensembles_review(set);
    return result;
}
