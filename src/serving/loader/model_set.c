#include "serving/loader/model_set.h"

#include <unistd.h>

#include "serving/loader/selection.h"

enum {
    MEMORY_WAIT_US = 10000
};

static int compare_name(const void *name, const void *record)
{
    return strcmp(name, (*(bd_record *const *)record)->entry.name);
}

bd_record *bd_model_set_find(const bd_model_set *set, const char *name)
{
    bd_record **found =
        set->count ? bsearch(name, set->records, set->count, sizeof(bd_record *), compare_name) : NULL;
    return found ? *found : NULL;
}

/* NULL if there is no memory. */
static bd_record *add_record(bd_model_set *set, const char *name)
{
    BD_AUTO_FREE bd_record *record = calloc(1, sizeof *record);
    BD_AUTO_FREE char *own_name = strdup(name);
    bd_record **records =
        record && own_name ? reallocarray(set->records, set->count + 1, sizeof(bd_record *)) : NULL;
    if (!records)
        return NULL;
    record->entry =
        (bd_entry){BD_TAKE(own_name), .is_wanted = !bd_selection_is_explicit(set->options.config)};
    set->records = records;
    size_t place = set->count++;
    for (; place && compare_name(name, &records[place - 1]) < 0; place--)
        records[place] = records[place - 1];
    return records[place] = BD_TAKE(record);
}

bd_status bd_model_set_enter(bd_model_set *set, const bd_source *source, bd_record **out, bd_error *err)
{
    BD_AUTO_FREE char *path = strdup(bd_source_origin(source));
    BD_AUTO_FREE char *hub_id = source->hub_id ? strdup(source->hub_id) : NULL;
    if (!path || (source->hub_id && !hub_id))
        return bd_no_memory(err);
    bd_record *record = bd_model_set_find(set, source->name);
    if (!record && !(record = add_record(set, source->name)))
        return bd_no_memory(err);
    bd_model_set_claim(set, record);
    if (record->path && strcmp(record->path, path) != 0)
        bd_record_cancel_download(record);
    free(record->path);
    record->path = BD_TAKE(path);
    record->is_named = source->is_named;
    if (!record->entry.versions.count) { /* otherwise it is theirs, until others replace them */
        free(record->entry.hub_id);
        record->entry.hub_id = BD_TAKE(hub_id);
        record->entry.is_from_hub = source->copy;
    }
    *out = record;
    return BD_OK;
}

void bd_model_set_claim(bd_model_set *set, bd_record *record)
{
    while (record->is_claimed)
        pthread_cond_wait(&set->has_unclaimed, &set->lock);
    record->is_claimed = true;
}

void bd_model_set_unclaim(bd_model_set *set, bd_record *record)
{
    record->is_claimed = false;
    pthread_cond_broadcast(&set->has_unclaimed);
}

bd_status bd_model_set_publish_first(const bd_model_set *set, bd_error *err)
{
    BD_AUTO(bd_repository) fresh = bd_repository_new(set->count);
    bool is_copied = fresh;
    for (size_t i = 0; is_copied && i < set->count; i++)
        is_copied = bd_repository_append(fresh, &set->records[i]->entry);
    if (!is_copied)
        return bd_no_memory(err);
    bd_publisher_replace(set->publisher, BD_TAKE(fresh));
    return BD_OK;
}

/* The records have changed already, and memory comes back as calls finish. */
void bd_model_set_publish_all(const bd_model_set *set)
{
    while (set->publisher->latest && bd_model_set_publish_first(set, &(bd_error){0}) != BD_OK)
        usleep(MEMORY_WAIT_US);
}

void bd_model_set_publish(const bd_model_set *set, const bd_record *record)
{
    while (set->publisher->latest && !bd_publisher_update(set->publisher, &record->entry))
        usleep(MEMORY_WAIT_US);
}

void bd_model_set_fail_start(bd_model_set *set, const bd_error *err)
{
    if (set->has_failed_start)
        return;
    set->start_error = *err;
    set->has_failed_start = true;
}

void bd_model_set_release(bd_model_set *set)
{
    for (size_t i = 0; i < set->count; i++)
        bd_record_free(set->records[i]);
    free(set->records);
    bd_config_unref(set->selection);
    bd_catalog_watch_release(&set->watch);
}
