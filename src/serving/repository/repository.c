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
    bd_tallies_unref(entry->tallies);
}

bd_model_state bd_entry_state(const bd_entry *entry)
{
    if (entry->versions.count)
        return BD_MODEL_LOADED;
    if (entry->is_fetching || entry->is_loading)
        return BD_MODEL_LOADING;
    if (entry->is_foreign)
        return BD_MODEL_SKIPPED;
    if (entry->is_wanted && entry->reason)
        return BD_MODEL_FAILED;
    return bd_entry_is_awaited(entry) ? BD_MODEL_ON_DEMAND : BD_MODEL_UNLOADED;
}

bd_status bd_entry_refuse(const bd_entry *entry, bd_error *err)
{
    bd_model_state state = bd_entry_state(entry);
    if (entry->is_fetching)
        return bd_fail(err, BD_UNAVAILABLE, "model \"%s\" is being downloaded; try again later", entry->name);
    if (state == BD_MODEL_FAILED)
        return bd_fail(err, BD_UNAVAILABLE, "model \"%s\" failed to load: %s", entry->name, entry->reason);
    if (state == BD_MODEL_LOADING || state == BD_MODEL_ON_DEMAND)
        return bd_fail(err, BD_UNAVAILABLE, "model \"%s\" has yet to load", entry->name);
    return bd_fail(err, BD_NOT_FOUND, "Request for unknown model: \"%s\" is not served: %s", entry->name,
                   entry->reason ? entry->reason : "it has not been loaded");
}

/* `change` is 1, or SIZE_MAX to take it out. */
static void count_entry(bd_model_counts *counts, const bd_entry *entry, size_t change)
{
    counts->states[bd_entry_state(entry)] += change;
    counts->skipped += change * entry->is_foreign;
    counts->fetching += change * entry->is_fetching;
    counts->loading += change * entry->is_loading;
    counts->starting += change * entry->is_starting;
    counts->down_since_start += change * entry->is_down_since_start;
    counts->with_hub_id += change * (entry->hub_id != NULL);
    counts->texts_on_demand += change * bd_entry_is_text_on_demand(entry);
}

static bool has_media(const bd_entry *entry)
{
    const bd_version *newest = entry->versions.count ? entry->versions.items[0] : NULL;
    bool has = bd_entry_is_text_on_demand(entry) ||
               (newest && (newest->task_refusal.status != BD_OK || newest->image_refusal.status != BD_OK));
    for (bd_task task = BD_TASK_INFER + 1; newest && task < BD_TASK_COUNT; task++)
        has |= newest->servables[task] != NULL;
    return has;
}

static bool fill(bd_repository *repository, bd_entry *copy, const bd_entry *entry)
{
    *copy = *entry;
    copy->name = strdup(entry->name);
    copy->hub_id = entry->hub_id ? strdup(entry->hub_id) : NULL;
    copy->reason = entry->reason ? strdup(entry->reason) : NULL;
    copy->tallies = bd_tallies_ref(entry->tallies);
    size_t count = entry->versions.count;
    copy->versions = (bd_versions){count ? calloc(count, sizeof(bd_version *)) : NULL};
    for (size_t i = 0; copy->versions.items && i < count; i++)
        copy->versions.items[copy->versions.count++] = bd_version_list(entry->versions.items[i]);
    count_entry(&repository->counts, copy, 1);
    repository->has_media[copy - repository->entries] = has_media(copy);
    return copy->name && copy->versions.count == count && (copy->reason || !entry->reason) &&
           (copy->hub_id || !entry->hub_id);
}

static void empty(bd_repository *repository, bd_entry *copy)
{
    count_entry(&repository->counts, copy, SIZE_MAX);
    while (copy->versions.count)
        bd_version_unlist(copy->versions.items[--copy->versions.count]);
    bd_entry_release(copy);
}

bd_repository *bd_repository_new(size_t capacity)
{
    size_t slot_count = 2;
    while (slot_count < 2 * capacity)
        slot_count *= 2;
    bd_repository *repository = calloc(1, sizeof *repository + capacity * (sizeof(bd_entry) + sizeof(bool)) +
                                              slot_count * sizeof(uint32_t));
    if (repository) {
        repository->slots = (uint32_t *)(repository->entries + capacity);
        repository->slot_mask = slot_count - 1;
        repository->has_media = (bool *)(repository->slots + slot_count);
    }
    return repository;
}

/* The one that holds the name, or else the empty one where it belongs. */
static uint32_t *find_slot(const bd_repository *repository, nd_string name)
{
    for (size_t place = bd_string_stamp(name);; place++) {
        uint32_t *slot = &repository->slots[place & repository->slot_mask];
        if (!*slot || bd_string_is(name, repository->entries[*slot - 1].name))
            return slot;
    }
}

bool bd_repository_append(bd_repository *repository, const bd_entry *entry)
{
    *find_slot(repository, bd_string(entry->name)) = (uint32_t)repository->count + 1;
    return fill(repository, &repository->entries[repository->count++], entry);
}

bool bd_repository_update(bd_repository *repository, const bd_entry *entry)
{
    uint32_t slot = *find_slot(repository, bd_string(entry->name));
    if (!slot)
        return true;
    empty(repository, &repository->entries[slot - 1]);
    return fill(repository, &repository->entries[slot - 1], entry);
}

void bd_repository_free(bd_repository *repository)
{
    for (size_t i = 0; repository && i < repository->count; i++)
        empty(repository, &repository->entries[i]);
    free(repository);
}

const bd_entry *bd_repository_entry(const bd_repository *repository, nd_string name)
{
    uint32_t slot = *find_slot(repository, name);
    return slot ? &repository->entries[slot - 1] : NULL;
}

const bd_entry *bd_repository_next_with_media(const bd_repository *repository, const bd_entry *after)
{
    size_t start = after ? (size_t)(after - repository->entries) + 1 : 0;
    const bool *found = memchr(repository->has_media + start, true, repository->count - start);
    return found ? &repository->entries[found - repository->has_media] : NULL;
}

const bd_entry *bd_repository_resolve(const bd_repository *repository, nd_string name)
{
    bool may_be_id = name.size && repository->counts.with_hub_id;
    const bd_entry *found = bd_repository_entry(repository, name);
    if (found || !may_be_id)
        return found;
    const char *slash = memrchr(name.bytes, '/', name.size);
    if (!slash)
        return NULL;
    const bd_entry *likely =
        bd_repository_entry(repository, (nd_string){slash + 1, (size_t)(name.bytes + name.size - slash - 1)});
    if (likely && likely->hub_id && bd_string_is(name, likely->hub_id))
        return likely;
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
    return bd_entry_refuse(entry, err);
}

const bd_entry *bd_repository_awaited(const bd_repository *repository, nd_string name)
{
    const bd_entry *entry = bd_repository_resolve(repository, name);
    return entry && bd_entry_is_awaited(entry) ? entry : NULL;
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
