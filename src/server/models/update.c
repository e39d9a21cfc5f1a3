#include "server/models/update.h"

#include "base/clock.h"
#include "base/log.h"
#include "server/models/warmup.h"
#include "server/text/model.h"

static bool has_settled(const bd_entry *entry, uint64_t stamp)
{
    return stamp == entry->seen_stamp && bd_now_ns() - entry->seen_ns >= BD_SETTLE_MS * BD_NS_PER_MS;
}

bool bd_entry_see(bd_entry *entry, uint64_t stamp)
{
    if (stamp != entry->seen_stamp)
        entry->seen_ns = bd_now_ns();
    entry->seen_stamp = stamp;
    return has_settled(entry, stamp);
}

static bd_version *find_unchanged(const bd_versions *versions, const bd_version_file *file)
{
    for (size_t i = 0; i < versions->count; i++)
        if (versions->items[i]->stamp == file->stamp && strcmp(versions->items[i]->number, file->number) == 0)
            return bd_version_ref(versions->items[i]);
    return NULL;
}

/* To a version, a change of its settings is like a change of its files. */
static bd_status take_survey(const bd_update *update, bd_survey *survey, bd_error *err)
{
    BD_TRY(bd_survey_take(survey, update->source, update->override, err));
    uint64_t data;
    BD_TRY(bd_data_watch_stamp(&update->entry->data_watch, &survey->versions, &data, err));
    const bd_version_options *options = update->options;
    uint64_t settings = bd_config_model_stamp(options->config, survey->name) + options->request_bytes;
    survey->stamp += data + settings;
    for (size_t i = 0; i < survey->versions.count; i++)
        survey->versions.items[i].stamp += settings;
    return BD_OK;
}

static bd_status load_version(const bd_update *update, const bd_survey *survey, const bd_version_file *file,
                              bool warns, bd_version **out, bd_error *err)
{
    uint64_t started_ns = bd_now_ns();
    BD_TRY(bd_version_load(survey, file, update->options, warns, out, err));
    BD_TRY(bd_text_model_check_successor(*out, &update->entry->versions, err));
    BD_TRY(bd_warm_up(*out, survey->folder, update->options->request_bytes, err));
    /* At the start, being ready sooner is worth more than a quick first request. */
    if (update->cause != BD_UPDATE_AT_START && !(*out)->contract.config->n_model_warmup)
        bd_warm_up_blindly(*out);
    bd_log(BD_LOG_INFO, "model \"%s\" version %s: loaded from %s in %.0f ms", survey->name, file->number,
           file->path, (double)(bd_now_ns() - started_ns) / (double)BD_NS_PER_MS);
    return BD_OK;
}

static bd_status load_versions(bd_update *update, const bd_survey *survey, bd_error *err)
{
    bd_versions *versions = &update->versions;
    versions->items = calloc(survey->versions.count, sizeof(bd_version *));
    if (!versions->items)
        return bd_no_memory(err);
    versions->count = survey->versions.count;
    size_t loaded = 0;
    for (size_t i = 0; i < versions->count; i++) {
        const bd_version_file *file = &survey->versions.items[i];
        versions->items[i] = find_unchanged(&update->entry->versions, file);
        if (!versions->items[i])
            BD_TRY(load_version(update, survey, file, loaded++ == 0, &versions->items[i], err));
    }
    if (update->cause == BD_UPDATE_AT_START)
        return BD_OK;
    BD_AUTO_SURVEY again = {0};
    if (take_survey(update, &again, err) != BD_OK || again.stamp != survey->stamp)
        return bd_fail(err, BD_UNAVAILABLE, "%s: its files changed while they were being read",
                       update->source->path);
    return BD_OK;
}

static bd_update_outcome prepare(bd_update *update)
{
    BD_AUTO_SURVEY survey = {0};
    bd_status status = take_survey(update, &survey, &update->error);
    update->stamp = survey.stamp;
    if (update->cause == BD_UPDATE_IF_CHANGED && survey.stamp == update->entry->tried_stamp)
        return BD_UPDATE_UNCHANGED;
    if (update->cause == BD_UPDATE_IF_CHANGED && !has_settled(update->entry, survey.stamp))
        return BD_UPDATE_UNSETTLED;
    if (status == BD_OK && load_versions(update, &survey, &update->error) == BD_OK)
        return BD_UPDATE_LOADED;
    bd_versions_release(&update->versions);
    return survey.is_foreign ? BD_UPDATE_FOREIGN : BD_UPDATE_FAILED;
}

void bd_update_prepare(bd_update *update)
{
    update->outcome = prepare(update);
}

void bd_update_commit(bd_update *update)
{
    bd_entry *entry = update->entry;
    bd_entry_see(entry, update->stamp);
    if (update->outcome == BD_UPDATE_UNCHANGED || update->outcome == BD_UPDATE_UNSETTLED)
        return;
    entry->tried_stamp = update->stamp;
    entry->is_foreign = update->outcome == BD_UPDATE_FOREIGN;
    free(BD_TAKE(entry->reason));
    if (update->outcome == BD_UPDATE_LOADED) {
        bd_versions_replace(&entry->versions, update->versions);
        update->versions = (bd_versions){0};
        return;
    }
    entry->reason = strdup(update->error.message);
    if (update->cause != BD_UPDATE_AT_START || !update->source->is_named)
        bd_log(entry->is_foreign ? BD_LOG_WARNING : BD_LOG_ERROR, "model \"%s\": %s%s%s", entry->name,
               entry->is_foreign ? "skipped, as " : "", update->error.message,
               entry->versions.count ? "; what was loaded before goes on serving" : "");
}
