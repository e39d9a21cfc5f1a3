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

bd_entry *bd_repository_entry(const bd_repository *repository, nd_string name)
{
    size_t place = find_place(repository, name);
    bool is_there = place < repository->count && bd_string_is(name, repository->entries[place].name);
    return is_there ? &repository->entries[place] : NULL;
}

bd_status bd_repository_add(bd_repository *repository, const bd_source *source, bool is_wanted, bd_error *err)
{
    bd_entry *entry = bd_repository_entry(repository, bd_string(source->name));
    BD_AUTO_FREE char *path = strdup(source->path);
    if (entry && path) {
        free(entry->path);
        entry->path = BD_TAKE(path);
        return BD_OK;
    }
    size_t place = find_place(repository, bd_string(source->name));
    BD_AUTO_FREE char *name = strdup(source->name);
    bd_entry *entries =
        name && path ? reallocarray(repository->entries, repository->count + 1, sizeof *entries) : NULL;
    if (!entries)
        return bd_no_memory(err);
    repository->entries = entries;
    memmove(entries + place + 1, entries + place, (repository->count++ - place) * sizeof *entries);
    entries[place] = (bd_entry){.name = BD_TAKE(name), .path = BD_TAKE(path), .is_wanted = is_wanted};
    return BD_OK;
}

void bd_repository_remove(bd_repository *repository, bd_entry *entry)
{
    bd_versions_replace(&entry->versions, (bd_versions){0});
    free(entry->name);
    free(entry->path);
    free(entry->reason);
    free(entry->override);
    bd_data_watch_release(&entry->data_watch);
    memmove(entry, entry + 1, (--repository->count - (size_t)(entry - repository->entries)) * sizeof *entry);
}

/* A name comes from a file or a folder, so a first guess at it is often wrong. */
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
    const bd_entry *entry = bd_repository_entry(repository, name);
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
    if (bd_entry_is_down(entry))
        return bd_fail(err, BD_UNAVAILABLE, "model \"%s\" failed to load: %s", entry->name, entry->reason);
    return bd_fail(err, BD_NOT_FOUND, "Request for unknown model: \"%s\" is not served: %s", entry->name,
                   entry->reason ? entry->reason : "it has not been loaded");
}

bd_census bd_repository_census(const bd_repository *repository)
{
    bd_census census = {0};
    for (size_t i = 0; i < repository->count; i++) {
        census.serving += repository->entries[i].versions.count > 0;
        census.down += bd_entry_is_down(&repository->entries[i]);
        census.skipped += repository->entries[i].is_foreign;
    }
    return census;
}

void bd_repository_each_queue(const bd_repository *repository, void (*visit)(bd_queue *queue))
{
    for (size_t i = 0; i < repository->count; i++)
        for (size_t j = 0; j < repository->entries[i].versions.count; j++)
            visit(repository->entries[i].versions.items[j]->queue);
}

void bd_repository_release(bd_repository *repository)
{
    while (repository->count)
        bd_repository_remove(repository, &repository->entries[repository->count - 1]);
    free(BD_TAKE(repository->entries));
}
