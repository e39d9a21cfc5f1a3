#include "serving/loader/jobs.h"

#include <errno.h>
#include <unistd.h>

#include "base/log.h"
#include "serving/loader/selection.h"

enum {
    GONE = 1, /* the stamp of a model that has been deleted */
    MEMORY_WAIT_US = 10000,
};

static bd_status try_to_publish(const bd_model_set *set, bd_error *err)
{
    BD_AUTO(bd_repository) fresh = calloc(1, sizeof *fresh + set->count * sizeof(bd_entry));
    bool is_copied = fresh;
    for (size_t i = 0; is_copied && i < set->count; i++)
        is_copied = bd_repository_append(fresh, &set->records[i].entry);
    if (!is_copied)
        return bd_no_memory(err);
    bd_publisher_replace(set->publisher, BD_TAKE(fresh));
    return BD_OK;
}

/* The records have changed already, and memory comes back as calls finish. The start publishes only once. */
static void publish(const bd_model_set *set)
{
    while (set->publisher->latest && try_to_publish(set, &(bd_error){0}) != BD_OK)
        usleep(MEMORY_WAIT_US);
}

static int compare_name(const void *name, const void *record)
{
    return strcmp(name, ((const bd_record *)record)->entry.name);
}

static bd_record *find_record(const bd_model_set *set, const char *name)
{
    return set->count ? bsearch(name, set->records, set->count, sizeof(bd_record), compare_name) : NULL;
}

/* Notes where a model is. If it is new, it gets a record with no versions. */
static bd_status note_source(bd_model_set *set, const bd_source *source, bd_error *err)
{
    bd_record *known = find_record(set, source->name);
    BD_AUTO_FREE char *path = strdup(bd_source_origin(source));
    BD_AUTO_FREE char *hub_id = source->hub_id ? strdup(source->hub_id) : NULL;
    if (!path || (source->hub_id && !hub_id))
        return bd_no_memory(err);
    if (known) {
        if (strcmp(known->path, path) != 0)
            bd_record_cancel_download(known);
        free(known->path);
        known->path = BD_TAKE(path);
        if (!known->entry.versions.count) { /* otherwise it is theirs, until others replace them */
            free(known->entry.hub_id);
            known->entry.hub_id = BD_TAKE(hub_id);
            known->entry.is_from_hub = source->copy;
        }
        return BD_OK;
    }
    BD_AUTO_FREE char *name = strdup(source->name);
    bd_record *records = name ? reallocarray(set->records, set->count + 1, sizeof *records) : NULL;
    if (!records)
        return bd_no_memory(err);
    set->records = records;
    size_t place = set->count++;
    for (; place && compare_name(name, &records[place - 1]) < 0; place--)
        records[place] = records[place - 1];
    records[place] = (bd_record){.entry = {.name = BD_TAKE(name),
                                           .hub_id = BD_TAKE(hub_id),
                                           .is_from_hub = source->copy,
                                           .is_wanted = !bd_selection_is_explicit(set->options.config)},
                                 .path = BD_TAKE(path)};
    return BD_OK;
}

static void unload(bd_model_set *set, bd_record *record)
{
    bd_entry *entry = &record->entry;
    bd_record_cancel_download(record);
    entry->is_fetching = entry->is_starting = false;
    bd_record_serve(record, (bd_versions){0});
    free(entry->reason);
    entry->reason = strdup("unloaded");
    entry->is_wanted = entry->has_failed = entry->is_down_since_start = record->is_watched = false;
    record->tried_stamp = 0;
    publish(set);
    bd_log(BD_LOG_INFO, "model \"%s\": unloaded", entry->name);
}

/* What load and unload calls have done stays, unless the config now selects that model differently. */
static void select_source(bd_model_set *set, const bd_source *source)
{
    bd_record *record = find_record(set, source->name);
    bd_entry *entry = &record->entry;
    bool was_included = set->selection && bd_selection_includes(set->selection, source->name);
    bool is_included = bd_selection_includes(set->options.config, source->name);
    if (source->is_named) {
        entry->is_wanted |= !entry->reason;
    } else if (is_included && !was_included && !entry->is_wanted) {
        free(BD_TAKE(entry->reason)); /* or it would count as failed until it has loaded */
        entry->is_wanted = true;
    } else if (was_included && !is_included && entry->is_wanted) {
        unload(set, record);
    }
}

static bd_status enter_sources(bd_model_set *set, const bd_catalog *catalog, bd_error *err)
{
    for (size_t i = 0; i < catalog->count; i++) {
        BD_TRY(note_source(set, &catalog->sources[i], err));
        select_source(set, &catalog->sources[i]);
    }
    bd_config_unref(set->selection);
    set->selection = bd_config_ref(set->options.config);
    publish(set);
    return BD_OK;
}

static bd_status scan(bd_model_set *set, bd_catalog *catalog, bd_error *err)
{
    for (size_t i = 0; i < set->count; i++) /* first, so that the scan sees all that they have brought */
        bd_record_collect_download(&set->records[i]);
    catalog->is_quiet = true;
    BD_TRY(bd_catalog_scan(catalog, set->options.config, err));
    return set->is_stopped ? BD_OK : enter_sources(set, catalog, err);
}

/* Later failures are only logged. The entry goes on starting, so that the server never says it is ready. */
static void fail_start(bd_model_set *set, const bd_error *err)
{
    if (set->has_failed_start)
        return;
    set->start_error = *err;
    set->has_failed_start = true;
}

bool bd_job_is_starting(const bd_model_set *set)
{
    for (size_t i = 0; i < set->count && !set->has_failed_start; i++)
        if (set->records[i].entry.is_starting)
            return true;
    return false;
}

/* Polling does not repeat an error in the log. False if the scan fails or the loader has stopped. */
static bool scan_and_log(bd_model_set *set, bd_catalog *catalog, bool repeats_error, bd_error *err)
{
    uint64_t stamp = scan(set, catalog, err) == BD_OK ? 0 : bd_string_stamp(bd_string(err->message));
    bool is_new = atomic_exchange(&set->scan_error_stamp, stamp) != stamp;
    if (stamp && bd_job_is_starting(set))
        fail_start(set, err);
    else if (stamp && (is_new || repeats_error))
        bd_log(BD_LOG_ERROR, "%s; the models stay as they are", err->message);
    return !stamp && !set->is_stopped;
}

static bd_update_outcome await_download(const bd_model_set *set, bd_entry *entry, bd_update_cause cause)
{
    if (entry->is_fetching)
        return BD_UPDATE_FETCHING;
    entry->is_fetching = entry->is_wanted = true;
    entry->is_starting = cause == BD_UPDATE_AT_START;
    if (!entry->versions.count)
        free(BD_TAKE(entry->reason));
    publish(set);
    return BD_UPDATE_FETCHING;
}

static bd_update_outcome update(bd_model_set *set, const bd_source *source, const char *override,
                                bd_update_cause cause, bd_error *err)
{
    bd_record *record = find_record(set, source->name);
    bd_entry *entry = &record->entry;
    if (bd_record_fetch(record, source, set->download_hook))
        return await_download(set, entry, cause);
    if (entry->is_fetching) /* a download is whole at once, so it need not settle */
        cause = BD_UPDATE_BY_CALL;
    entry->is_fetching = false;
    bd_update_outcome outcome =
        bd_record_update(record, &(bd_update){source, override, set->options, cause}, err);
    if (outcome == BD_UPDATE_UNCHANGED || outcome == BD_UPDATE_UNSETTLED)
        return outcome;
    entry->is_starting &= outcome != BD_UPDATE_LOADED;
    publish(set);
    if (entry->is_starting) {
        bd_error_prefix(err, "model \"%s\"", entry->name);
        fail_start(set, err);
    } else if (outcome != BD_UPDATE_LOADED && (cause != BD_UPDATE_AT_START || !source->is_named)) {
        bd_log(entry->is_foreign ? BD_LOG_WARNING : BD_LOG_ERROR, "model \"%s\": %s%s%s", entry->name,
               entry->is_foreign ? "skipped, as " : "", err->message,
               entry->versions.count ? "; what was loaded before goes on serving" : "");
    }
    return outcome;
}

bd_status bd_job_start(bd_model_set *set, bd_error *err)
{
    BD_AUTO_CATALOG catalog = {0};
    BD_TRY(bd_selection_scan(&catalog, set->options.config, err));
    BD_TRY(enter_sources(set, &catalog, err));
    for (const bd_source *source = catalog.sources; source < catalog.sources + catalog.count; source++) {
        if (!find_record(set, source->name)->entry.is_wanted)
            continue;
        const bd_server_hooks *hooks = &set->publisher->hooks;
        if (hooks->loading)
            hooks->loading(hooks->context, source->name);
        if (update(set, source, NULL, BD_UPDATE_AT_START, err) == BD_UPDATE_FAILED && source->is_named)
            return bd_error_prefix(err, "model \"%s\"", source->name);
    }
    return try_to_publish(set, err);
}

bd_status bd_job_fail_unknown(nd_string name, bd_error *err)
{
    return bd_fail(err, BD_NOT_FOUND, "Request for unknown model: \"%s\" is not in a repository",
                   bd_quote(name).text);
}

/* A name is only ever compared with what the scan has found, so it cannot lead anywhere else. */
bd_status bd_job_load(bd_model_set *set, const char *name, char **override, bd_error *err)
{
    BD_AUTO_CATALOG catalog = {0};
    if (!scan_and_log(set, &catalog, false, err))
        return err->status;
    const bd_source *source = bd_catalog_find(&catalog, name);
    if (!source)
        return bd_job_fail_unknown(bd_string(name), err);
    bd_record *record = find_record(set, name);
    record->has_pulled &= record->entry.is_fetching;
    bd_update_outcome outcome = update(set, source, *override, BD_UPDATE_BY_CALL, err);
    if (outcome == BD_UPDATE_FAILED)
        return bd_error_prefix(err, "failed to load \"%s\"", name);
    free(record->override);
    record->override = BD_TAKE(*override);
    if (outcome == BD_UPDATE_FETCHING)
        return bd_fail(err, BD_UNAVAILABLE, "model \"%s\" is being downloaded, and will load after that",
                       name);
    return BD_OK;
}

void bd_job_unload(bd_model_set *set, const char *name)
{
    BD_AUTO_CATALOG catalog = {0};
    (void)scan(set, &catalog, &(bd_error){0}); /* a model that is known needs no scan */
    bd_record *record = find_record(set, name);
    if (record && (record->entry.is_wanted || record->entry.has_failed) && !set->is_stopped)
        unload(set, record);
}

static bool is_due(const bd_record *record, bd_round round)
{
    if (round == BD_ROUND_FETCH)
        return record->entry.is_fetching;
    return record->entry.is_wanted && (round != BD_ROUND_RETRY || record->is_watched);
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

static void drop_deleted(bd_model_set *set, const bd_catalog *catalog, bd_round round, bool *is_unsettled)
{
    for (size_t i = set->count; i-- > 0;) {
        bd_record *record = &set->records[i];
        if (bd_catalog_find(catalog, record->entry.name))
            continue;
        bool serves = record->entry.versions.count;
        bool is_configured = bd_selection_reaches(set->options.config, record->entry.name, record->path);
        if (serves && is_configured && !(is_due(record, round) && is_gone(record, is_unsettled)))
            continue;
        bd_record_serve(record, (bd_versions){0});
        bd_record dropped = *record;
        memmove(record, record + 1, (--set->count - i) * sizeof *record);
        publish(set);
        if (serves)
            bd_log(BD_LOG_INFO, "model \"%s\": unloaded, as %s is %s", dropped.entry.name, dropped.path,
                   is_configured ? "gone" : "no longer in the config");
        bd_record_release(&dropped);
    }
}

bd_round_outcome bd_job_round(bd_model_set *set, bd_round round)
{
    BD_AUTO_CATALOG catalog = {0};
    bd_error err;
    bd_round_outcome result = {0};
    if (!scan_and_log(set, &catalog, round == BD_ROUND_REFRESH, &err))
        return result;
    for (size_t i = 0; round == BD_ROUND_REFRESH && i < set->count; i++) {
        bd_record *record = &set->records[i];
        record->is_watched = record->entry.is_wanted;
        record->has_pulled &= record->entry.is_fetching;
        if (record->entry.reason && !record->entry.is_foreign)
            record->tried_stamp = 0; /* the cause may have been outside its files */
    }
    drop_deleted(set, &catalog, round, &result.awaits_deletion);
    for (size_t i = 0; i < catalog.count && !set->is_stopped; i++) {
        bd_record *record = find_record(set, catalog.sources[i].name);
        if (!is_due(record, round))
            continue;
        bool was_fetching = record->entry.is_fetching;
        bd_update_outcome outcome =
            update(set, &catalog.sources[i], record->override, BD_UPDATE_IF_CHANGED, &err);
        result.has_loaded_download |= was_fetching && outcome == BD_UPDATE_LOADED;
        if (outcome == BD_UPDATE_UNSETTLED)
            result.awaits_files = true;
        else if (!record->entry.reason || record->entry.is_foreign)
            record->is_watched = false;
    }
    return result;
}

void bd_model_set_release(bd_model_set *set)
{
    for (size_t i = 0; i < set->count; i++)
        bd_record_release(&set->records[i]);
    free(set->records);
    bd_config_unref(set->selection);
}
