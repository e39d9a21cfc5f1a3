#include "serving/loader/record.h"

#include "base/log.h"
#include "serving/loader/kinds.h"

enum {
    MOST_DOWNLOADS = 4
};

/* Few records ever have an outcome, and one takes a kilobyte. */
static void note_pull(bd_record *record, const bd_error *outcome)
{
    record->pulled = record->pulled ? record->pulled : malloc(sizeof *outcome);
    if (record->pulled)
        *record->pulled = *outcome;
    record->has_pulled = true;
}

bool bd_record_fetch(bd_record *record, const bd_source *source, bd_download_hook hook)
{
    bd_error err;
    if (!source->copy || !bd_hf_copy_needs_pull(source->copy))
        bd_record_cancel_download(record); /* another process may have finished it */
    else if (!record->has_pulled && !record->download && bd_download_count() < MOST_DOWNLOADS &&
             bd_download_start(source->copy, hook, &record->download, &err) != BD_OK)
        note_pull(record, &err);
    return source->copy && bd_hf_copy_needs_pull(source->copy) && !record->has_pulled;
}

void bd_record_collect_download(bd_record *record)
{
    const bd_error *outcome = record->download ? bd_download_outcome(record->download) : NULL;
    if (!outcome)
        return;
    note_pull(record, outcome);
    bd_download_free(BD_TAKE(record->download));
}

void bd_record_cancel_download(bd_record *record)
{
    bd_download_free(BD_TAKE(record->download));
    record->has_pulled = false;
}

static bd_status accept_copy(const bd_record *record, const bd_hf_copy *copy, bd_error *err)
{
    return copy ? bd_hf_copy_accept(copy, record->has_pulled ? record->pulled : NULL, err) : BD_OK;
}

bool bd_record_see(bd_record *record, uint64_t stamp)
{
    if (stamp != record->seen_stamp)
        record->seen_ns = bd_now_ns();
    record->seen_stamp = stamp;
    return bd_now_ns() - record->seen_ns >= BD_SETTLE_MS * BD_NS_PER_MS;
}

static bd_version *find_unchanged(const bd_versions *versions, const bd_version_file *file)
{
    for (size_t i = 0; i < versions->count; i++)
        if (versions->items[i]->stamp == file->stamp && strcmp(versions->items[i]->number, file->number) == 0)
            return bd_version_ref(versions->items[i]);
    return NULL;
}

/* To a version, a change of its settings is like a change of its files. */
bd_status bd_record_read_manifest(bd_record *record, const bd_update *update, bd_manifest *manifest,
                                  bd_error *err)
{
    const bd_hf_copy *copy = update->source->copy;
    if (copy && copy->state == BD_COPY_MISSING) {
        manifest->stamp = bd_string_stamp(bd_string(copy->lack.message));
        BD_TRY(accept_copy(record, copy, err));
    }
    BD_TRY(bd_manifest_read(manifest, update->source, update->override, err));
    uint64_t data;
    BD_TRY(bd_data_watch_stamp(&record->data_watch, &manifest->versions, &data, err));
    uint64_t shared =
        bd_config_model_stamp(update->options.config, manifest->name) + update->options.request_bytes;
    shared += bd_kinds_stamp(manifest->folder, manifest->versions.are_numbered);
    manifest->stamp += data + shared;
    for (size_t i = 0; i < manifest->versions.count; i++)
        manifest->versions.items[i].stamp += shared;
    return BD_OK;
}

bd_status bd_record_load(bd_record *record, const bd_update *update, const bd_manifest *manifest,
                         bd_versions *out, bd_error *err)
{
    BD_TRY(accept_copy(record, update->source->copy, err));
    out->items = calloc(manifest->versions.count, sizeof(bd_version *));
    if (!out->items)
        return bd_no_memory(err);
    out->count = manifest->versions.count;
    const bd_versions *serving = &record->entry.versions;
    bd_load_options options = update->options;
    options.manifest = manifest;
    options.previous = serving->count ? serving->items[0] : NULL;
    options.is_at_start = update->cause == BD_UPDATE_AT_START;
    options.precision = bd_config_precision(options.config, manifest->name);
    options.warns = true;
    for (size_t i = 0; i < out->count; i++) {
        const bd_version_file *file = options.file = &manifest->versions.items[i];
        out->items[i] = find_unchanged(serving, file);
        if (out->items[i])
            continue;
        uint64_t started_ns = bd_now_ns();
        BD_TRY(bd_version_load(&options, &out->items[i], err));
        bd_log(BD_LOG_INFO, "model \"%s\" version %s: loaded from %s in %.0f ms", manifest->name,
               file->number, file->path, (double)(bd_now_ns() - started_ns) / (double)BD_NS_PER_MS);
        options.warns = false; /* the versions share their config */
    }
    if (options.is_at_start)
        return BD_OK;
    BD_AUTO_MANIFEST again = {0};
    if (bd_record_read_manifest(record, update, &again, err) != BD_OK || again.stamp != manifest->stamp)
        return bd_fail(err, BD_UNAVAILABLE, "%s: its files changed while they were being read",
                       update->source->path);
    return BD_OK;
}

void bd_record_serve(bd_record *record, bd_versions fresh)
{
    bd_versions *serving = &record->entry.versions;
    for (size_t i = 0; i < serving->count; i++) {
        bool stays = false;
        for (size_t j = 0; j < fresh.count; j++)
            stays |= fresh.items[j] == serving->items[i];
        if (!stays)
            bd_queue_end_delay(bd_version_infer(serving->items[i])->queue);
    }
    bd_versions_release(serving);
    *serving = fresh;
    if (fresh.count) {
        free(record->entry.hub_id);
        record->entry.hub_id = fresh.items[0]->hub_id ? strdup(fresh.items[0]->hub_id) : NULL;
        record->entry.is_from_hub = bd_hf_is_address(record->path);
        record->entry.takes_text = fresh.items[0]->servables[BD_TASK_TOKENIZE];
    }
}

void bd_record_free(bd_record *record)
{
    bd_download_free(record->download);
    bd_entry_release(&record->entry);
    free(record->path);
    free(record->override);
    free(record->members);
    bd_data_watch_release(&record->data_watch);
    free(record->pulled);
    free(record);
}
