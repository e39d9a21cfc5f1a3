#include "serving/loader/update.h"

#include "base/log.h"
#include "serving/loader/ensembles.h"
#include "serving/loader/eviction.h"

/* Before a request may have the same files tried again. It doubles with each failure. */
enum {
    FIRST_PAUSE_S = 5,
    LAST_PAUSE_S = 320,
};

static bd_update_outcome await_download(const bd_model_set *set, bd_record *record, bd_update_cause cause)
{
    bd_entry *entry = &record->entry;
    if (entry->is_fetching)
        return BD_UPDATE_FETCHING;
    entry->is_fetching = entry->is_wanted = true;
    entry->is_starting = cause == BD_UPDATE_AT_START;
    if (!entry->versions.count)
        free(BD_TAKE(entry->reason));
    bd_model_set_publish(set, record);
    return BD_UPDATE_FETCHING;
}

static bool is_paused(const bd_record *record)
{
    return record->entry.reason && bd_now_ns() < record->paused_until_ns;
}

/* On BD_OK, and then only, *out has versions. BD_OVERLOADED if there is no room for them. */
static bd_status load(bd_model_set *set, bd_record *record, const bd_update *update,
                      const bd_manifest *manifest, bd_versions *out, bd_error *err)
{
    BD_TRY(bd_eviction_reserve(set, record, bd_eviction_guess(record, manifest), err));
    bd_entry *entry = &record->entry;
    entry->is_loading = entry->is_on_demand && !entry->versions.count;
    if (entry->is_loading)
        bd_model_set_publish(set, record);
    pthread_mutex_unlock(&set->lock);
    bd_status status = bd_record_load(record, update, manifest, out, err);
    pthread_mutex_lock(&set->lock);
    if (status == BD_OK)
        status = bd_ensembles_check(set, out, err);
    if (status == BD_OK) {
        record->measured_stamp = manifest->stamp;
        record->measured_bytes = bd_eviction_measure(out);
        status = bd_eviction_reserve(set, record, record->measured_bytes, err);
    }
    if (status != BD_OK) {
        pthread_mutex_unlock(&set->lock);
        bd_versions_release(out);
        pthread_mutex_lock(&set->lock);
    }
    return status;
}

static void note_outcome(bd_record *record, const bd_manifest *manifest, bd_update_cause cause,
                         const bd_error *failure)
{
    bd_entry *entry = &record->entry;
    bool repeats = failure && entry->reason && manifest->stamp == record->tried_stamp;
    record->pause_s = repeats ? BD_MIN(2 * record->pause_s, (uint64_t)LAST_PAUSE_S) : FIRST_PAUSE_S;
    record->paused_until_ns = bd_now_ns() + record->pause_s * BD_NS_PER_S;
    record->tried_stamp = manifest->stamp;
    free(entry->reason);
    entry->reason = failure ? strdup(failure->message) : NULL;
    entry->is_wanted |= !failure;
    record->is_unloaded_by_call &= !entry->is_wanted;
    entry->is_foreign = manifest->is_foreign;
    bool has_failed = failure && !entry->is_foreign;
    entry->has_failed = has_failed || (entry->is_foreign && entry->versions.count);
    entry->is_down_since_start = has_failed && (entry->is_down_since_start || cause == BD_UPDATE_AT_START);
}

static bd_update_outcome attempt(bd_model_set *set, bd_record *record, const bd_update *update, bd_error *err)
{
    BD_AUTO_MANIFEST manifest = {0};
    pthread_mutex_unlock(&set->lock);
    bd_status status = bd_record_read_manifest(record, update, &manifest, err);
    pthread_mutex_lock(&set->lock);
    bool has_settled = bd_record_see(record, manifest.stamp),
         is_tried = manifest.stamp == record->tried_stamp;
    if (is_tried && (update->cause == BD_UPDATE_IF_CHANGED ||
                     (update->cause == BD_UPDATE_ON_DEMAND && is_paused(record))))
        return BD_UPDATE_UNCHANGED;
    if (update->cause == BD_UPDATE_IF_CHANGED && !has_settled)
        return BD_UPDATE_UNSETTLED;

    __attribute__((cleanup(bd_versions_release))) bd_versions members = {0};
    if (status == BD_OK) {
        bd_update_outcome outcome =
            bd_ensembles_load_members(set, record, &manifest, update->cause, &members, err);
        if (outcome == BD_UPDATE_UNSETTLED)
            return outcome;
        status = outcome == BD_UPDATE_LOADED ? BD_OK : err->status;
    }
    bd_versions versions = {0};
    if (status == BD_OK)
        status = load(set, record, update, &manifest, &versions, err);
    if (status == BD_OVERLOADED && update->cause != BD_UPDATE_AT_START && !record->entry.is_starting)
        return BD_UPDATE_CROWDED;
    if (status == BD_OK) {
        bd_record_serve(record, versions);
        bd_eviction_restore_counters(record);
        set->load_count++;
    }
    note_outcome(record, &manifest, update->cause, status == BD_OK ? NULL : err);
    return status == BD_OK ? BD_UPDATE_LOADED : BD_UPDATE_FAILED;
}

bd_update_outcome bd_model_update(bd_model_set *set, bd_record *record, const bd_source *source,
                                  const char *override, bd_update_cause cause, bd_error *err)
{
    bd_entry *entry = &record->entry;
    if (cause == BD_UPDATE_ON_DEMAND && !is_paused(record))
        record->has_pulled &= entry->is_fetching;
    if (bd_record_fetch(record, source, set->download_hook))
        return await_download(set, record, cause);
    bool was_fetching = entry->is_fetching;
    if (was_fetching) /* a download is whole at once, so it need not settle */
        cause = BD_UPDATE_BY_CALL;
    bd_update update = {source, override, set->options, cause};
    BD_AUTO(bd_config) config = bd_config_ref(set->options.config); /* a reload may replace it meanwhile */
    update.options.config = config;
    bd_update_outcome outcome = attempt(set, record, &update, err);
    bool has_news = was_fetching || entry->is_loading;
    entry->is_fetching = entry->is_loading = false;
    entry->is_starting &= outcome != BD_UPDATE_LOADED;
    bd_eviction_settle(set, record);
    if (has_news || outcome == BD_UPDATE_LOADED || outcome == BD_UPDATE_FAILED)
        bd_model_set_publish(set, record);
    if (outcome != BD_UPDATE_FAILED)
        return outcome;
    if (entry->is_starting) {
        bd_error_prefix(err, "model \"%s\"", entry->name);
        bd_model_set_fail_start(set, err);
    } else if (cause != BD_UPDATE_AT_START || !source->is_named) {
        bd_log(entry->is_foreign ? BD_LOG_WARNING : BD_LOG_ERROR, "model \"%s\": %s%s%s", entry->name,
               entry->is_foreign ? "skipped, as " : "", err->message,
               entry->versions.count ? "; what was loaded before goes on serving" : "");
    }
    return outcome;
}

bd_update_outcome bd_model_update_in_place(bd_model_set *set, bd_record *record, const char *override,
                                           bd_update_cause cause, bd_error *err)
{
    BD_AUTO_CATALOG catalog = {0};
    bd_record_collect_download(record); /* first, so that the look sees all that it has brought */
    pthread_mutex_unlock(&set->lock);
    bd_status status =
        bd_catalog_add_again(&catalog, record->path, record->entry.name, record->is_named, err);
    pthread_mutex_lock(&set->lock);
    if (status != BD_OK)
        return BD_UPDATE_FAILED;
    if (catalog.skipped_count && cause == BD_UPDATE_IF_CHANGED) /* it may be in the middle of a copy */
        return BD_UPDATE_UNCHANGED;
    return bd_model_update(set, record, catalog.sources, override, cause, err);
}

void bd_model_unload(bd_model_set *set, bd_record *record)
{
    bd_entry *entry = &record->entry;
    bd_record_cancel_download(record);
    entry->is_fetching = entry->is_starting = false;
    bd_record_serve(record, (bd_versions){0});
    bd_eviction_settle(set, record);
    bd_tallies_unref(BD_TAKE(entry->tallies));
    free(entry->reason);
    entry->reason = strdup("unloaded");
    entry->is_wanted = entry->has_failed = entry->is_down_since_start = record->is_watched = false;
    record->is_implied = false;
    record->tried_stamp = 0;
    bd_model_set_publish(set, record);
    bd_log(BD_LOG_INFO, "model \"%s\": unloaded", entry->name);
}
