#include "server/models/repository.h"

#include "server/codec/bytes.h"

/* Where `name` is, or would be. */
static size_t find_place(const bd_repository *repository, nd_string name)
{
    size_t low = 0, high = repository->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (strncmp(repository->entries[middle].name, name.bytes, name.size) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bd_entry *find_entry(const bd_repository *repository, nd_string name)
{
    size_t place = find_place(repository, name);
    bool is_there = place < repository->count && bd_string_is(name, repository->entries[place].name);
    return is_there ? &repository->entries[place] : NULL;
}

/* NULL if there is no memory. */
static bd_entry *find_or_add_entry(bd_repository *repository, const char *name)
{
    bd_entry *entry = find_entry(repository, bd_string(name));
    if (entry)
        return entry;
    size_t place = find_place(repository, bd_string(name));
    BD_AUTO_FREE char *copy = strdup(name);
    bd_entry *entries =
        copy ? reallocarray(repository->entries, repository->count + 1, sizeof *entries) : NULL;
    if (!entries)
        return NULL;
    repository->entries = entries;
    memmove(entries + place + 1, entries + place, (repository->count++ - place) * sizeof *entries);
    entries[place] = (bd_entry){.name = BD_TAKE(copy)};
    return &entries[place];
}

bd_status bd_repository_publish(bd_repository *repository, bd_version *version, bd_error *err)
{
    bd_entry *entry = find_or_add_entry(repository, version->name);
    if (!entry)
        return bd_no_memory(err);
    bd_version *replaced = entry->current;
    entry->current = bd_version_retain(version);
    bd_version_free(replaced);
    free(BD_TAKE(entry->failure));
    return BD_OK;
}

bd_status bd_repository_note_failure(bd_repository *repository, const char *name, const char *reason,
                                     bd_error *err)
{
    BD_AUTO_FREE char *copy = strdup(reason);
    bd_entry *entry = copy ? find_or_add_entry(repository, name) : NULL;
    if (!entry)
        return bd_no_memory(err);
    free(entry->failure);
    entry->failure = BD_TAKE(copy);
    return BD_OK;
}

bd_status bd_repository_find(const bd_repository *repository, nd_string name, nd_string number,
                             bd_version **out, bd_error *err)
{
    const bd_entry *entry = find_entry(repository, name);
    if (!entry)
        return bd_fail(err, BD_NOT_FOUND, "Request for unknown model: \"%s\" is not found",
                       bd_quote(name).text);
    if (!entry->current)
        return bd_fail(err, BD_UNAVAILABLE, "model \"%s\" failed to load: %s", entry->name, entry->failure);
    if (number.size && !bd_string_is(number, entry->current->number))
        return bd_fail(err, BD_NOT_FOUND,
                       "Request for unknown model: \"%s\" version %s is not found; version %s is served",
                       entry->name, bd_quote(number).text, entry->current->number);
    *out = entry->current;
    return BD_OK;
}

const bd_entry *bd_repository_find_unloaded(const bd_repository *repository)
{
    for (size_t i = 0; i < repository->count; i++)
        if (!repository->entries[i].current)
            return &repository->entries[i];
    return NULL;
}

void bd_repository_each_queue(const bd_repository *repository, void (*visit)(bd_queue *queue))
{
    for (size_t i = 0; i < repository->count; i++)
        if (repository->entries[i].current)
            visit(repository->entries[i].current->queue);
}

void bd_repository_release(bd_repository *repository)
{
    for (size_t i = 0; i < repository->count; i++) {
        bd_version_free(repository->entries[i].current);
        free(repository->entries[i].name);
        free(repository->entries[i].failure);
    }
    free(repository->entries);
    *repository = (bd_repository){0};
}
