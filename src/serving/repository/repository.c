#include "serving/repository/repository.h"

void bd_versions_release(bd_versions *versions)
{
    for (size_t i = 0; i < versions->count; i++)
        bd_version_unref(versions->items[i]);
    free(versions->items);
    *versions = (bd_versions){0};
}

void bd_entry_release(bd_entry *entry)
{
    bd_versions_release(&entry->versions);
    free(entry->name);
    free(entry->hub_id);
    free(entry->reason);
}

bool bd_repository_append(bd_repository *repository, const bd_entry *entry)
{
    bd_entry *copy = &repository->entries[repository->count++];
    *copy = *entry;
    copy->name = strdup(entry->name);
    copy->hub_id = entry->hub_id ? strdup(entry->hub_id) : NULL;
    copy->reason = entry->reason ? strdup(entry->reason) : NULL;
    copy->versions = (bd_versions){calloc(entry->versions.count + 1, sizeof(bd_version *))};
    for (size_t i = 0; copy->versions.items && i < entry->versions.count; i++)
        copy->versions.items[copy->versions.count++] = bd_version_ref(entry->versions.items[i]);
    return copy->name && copy->versions.items && (copy->reason || !entry->reason) &&
           (copy->hub_id || !entry->hub_id);
}

void bd_repository_free(bd_repository *repository)
{
    for (size_t i = 0; repository && i < repository->count; i++)
        bd_entry_release(&repository->entries[i]);
    free(repository);
}

const bd_entry *bd_repository_entry(const bd_repository *repository, nd_string name)
{
    size_t low = 0, high = repository->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (strncmp(repository->entries[middle].name, name.bytes, name.size) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    bool is_there = low < repository->count && bd_string_is(name, repository->entries[low].name);
    return is_there ? &repository->entries[low] : NULL;
}

const bd_entry *bd_repository_resolve(const bd_repository *repository, nd_string name)
{
    const bd_entry *found = bd_repository_entry(repository, name);
    if (found || !name.size || !memchr(name.bytes, '/', name.size))
        return found;
    size_t count = 0;
    for (const bd_entry *entry = repository->entries; entry < repository->entries + repository->count;
         entry++) {
        if (!entry->hub_id || !bd_string_is_word(name, entry->hub_id))
            continue;
        if (strcmp(entry->name, strrchr(entry->hub_id, '/') + 1) == 0)
            return entry;
        found = entry;
        count++;
    }
    return count == 1 ? found : NULL;
}

/* Whether it should serve, and has failed to. */
static bool is_down(const bd_entry *entry)
{
    return entry->is_wanted && !entry->is_foreign && !entry->versions.count && entry->reason;
}

/* Users often guess a model's name wrongly, hence the hint. */
static bd_status fail_unknown(const bd_repository *repository, nd_string name, bd_error *err)
{
    const char *hint = repository->count > 1 ? "the repository index lists the models"
                       : repository->count   ? "the only model is "
                                             : "the server has no models";
    return bd_fail(err, BD_NOT_FOUND, "Request for unknown model: \"%s\" is not found; %s%s",
                   bd_quote(name).text, hint, repository->count == 1 ? repository->entries[0].name : "");
}

bd_status bd_repository_find(const bd_repository *repository, nd_string name, nd_string number,
                             bd_version **out, bd_error *err)
{
    const bd_entry *entry = bd_repository_resolve(repository, name);
    if (!entry)
        return fail_unknown(repository, name, err);
    for (size_t i = 0; i < entry->versions.count; i++) {
        if (number.size == 0 || bd_string_is(number, entry->versions.items[i]->number)) {
            *out = entry->versions.items[i];
            return BD_OK;
        }
    }
    if (entry->versions.count)
        return bd_fail(err, BD_NOT_FOUND,
                       "Request for unknown model: \"%s\" version %s is not found; version %s is served",
                       entry->name, bd_quote(number).text, entry->versions.items[0]->number);
    if (entry->is_fetching)
        return bd_fail(err, BD_UNAVAILABLE, "model \"%s\" is being downloaded; try again later", entry->name);
    if (is_down(entry))
        return bd_fail(err, BD_UNAVAILABLE, "model \"%s\" failed to load: %s", entry->name, entry->reason);
    return bd_fail(err, BD_NOT_FOUND, "Request for unknown model: \"%s\" is not served: %s", entry->name,
                   entry->reason ? entry->reason : "it has not been loaded");
}

bd_model_counts bd_repository_count(const bd_repository *repository)
{
    bd_model_counts counts = {0};
    for (size_t i = 0; i < repository->count; i++) {
        counts.serving += repository->entries[i].versions.count > 0;
        counts.down += is_down(&repository->entries[i]);
        counts.fetching += repository->entries[i].is_fetching;
        counts.starting += repository->entries[i].is_starting;
        counts.skipped += repository->entries[i].is_foreign;
    }
    return counts;
}

void bd_repository_each_queue(const bd_repository *repository, void (*visit)(bd_queue *queue))
{
    for (size_t i = 0; i < repository->count; i++)
        for (size_t j = 0; j < repository->entries[i].versions.count; j++)
            visit(bd_version_infer(repository->entries[i].versions.items[j])->queue);
}

/* Only the GPUs that serve a model count, and not one that was lost while it was being checked. */
bd_status bd_repository_check_live(const bd_repository *repository, bd_error *err)
{
    if (!nd_device_next(NULL))
        return BD_OK;
    for (size_t i = 0; i < repository->count; i++) {
        const bd_versions *versions = &repository->entries[i].versions;
        for (size_t j = 0; j < versions->count; j++) {
            const nd_device *device = bd_version_infer(versions->items[j])->device;
            if (device && nd_device_loss(device))
                return bd_fail(err, BD_UNAVAILABLE, "batchd needs a restart, as it has lost a GPU: %s",
                               nd_device_loss(device));
        }
    }
    return BD_OK;
}

void bd_publisher_replace(bd_publisher *publisher, bd_repository *fresh)
{
    pthread_mutex_lock(&publisher->lock);
    bd_repository *old = atomic_exchange(&publisher->latest, fresh);
    while (old && old->readers) {
        publisher->hooks.wake(publisher->hooks.context);
        pthread_cond_wait(&publisher->has_no_readers, &publisher->lock);
    }
    pthread_mutex_unlock(&publisher->lock);
    bd_repository_free(old);
}

bool bd_publisher_follow(bd_publisher *publisher, bd_repository **held)
{
    if (*held == atomic_load_explicit(&publisher->latest, memory_order_relaxed))
        return false;
    pthread_mutex_lock(&publisher->lock);
    if (*held && --(*held)->readers == 0)
        pthread_cond_signal(&publisher->has_no_readers);
    *held = publisher->latest;
    (*held)->readers++;
    pthread_mutex_unlock(&publisher->lock);
    return true;
}
