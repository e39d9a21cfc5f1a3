#include "fetch/copy.h"

#include <stdio.h>
#include <sys/stat.h>

#include "base/json/tree.h"
#include "base/log.h"
#include "fetch/choice.h"

typedef struct snapshot {
    const bd_hf_cache *cache;
    bool has_read_tree;
    cJSON *tree;
} snapshot;

/* huggingface_hub's snapshot_download lists all of a commit's files there, also those that it leaves out. */
static const cJSON *listed_files(snapshot *self)
{
    char path[PATH_MAX];
    bd_hf_cache_path(self->cache, path, "trees/%s.json", self->cache->commit);
    bool is_read = self->has_read_tree || bd_hf_read_json(path, &self->tree, &(bd_error){0}) == BD_OK;
    self->has_read_tree = true;
    if (!is_read || !cJSON_IsObject(self->tree) ||
        cJSON_GetNumberValue(bd_json_member(self->tree, "format_version")) != 1)
        return NULL;
    const cJSON *files = bd_json_member(self->tree, "files");
    return cJSON_IsObject(files) ? files : NULL;
}

static bd_status look(void *context, const char *name, bd_presence *out, BD_UNUSED bd_error *err)
{
    snapshot *self = context;
    char path[PATH_MAX];
    struct stat status;
    const cJSON *listed;
    if (stat(bd_hf_cache_file(self->cache, name, path), &status) == 0 && S_ISREG(status.st_mode))
        *out = BD_FILE_PRESENT;
    else if (lstat(path, &status) == 0) /* its blob has been deleted */
        *out = BD_FILE_NOT_CACHED;
    else if (bd_hf_cache_is_absent(self->cache, name))
        *out = BD_FILE_ABSENT;
    else if ((listed = listed_files(self)))
        *out = bd_json_member(listed, name) ? BD_FILE_NOT_CACHED : BD_FILE_ABSENT;
    else
        *out = BD_FILE_UNKNOWN;
    return BD_OK;
}

/* Takes the cache's commit for *copy if that is better than what it has. */
static void try_commit(const bd_hf_cache *cache, bd_hf_copy *copy)
{
    char folder[PATH_MAX];
    if (copy->state == BD_COPY_WHOLE || stat(bd_hf_cache_file(cache, "", folder), &(struct stat){0}) != 0)
        return;
    snapshot self = {cache};
    bd_choice choice;
    bd_error err;
    bd_status status = bd_choose_files(&(bd_file_source){cache, look, NULL, &self}, &choice, &err);
    cJSON_Delete(self.tree);
    if (status == BD_NOT_FOUND && copy->state == BD_COPY_MISSING)
        bd_error_set(
            &copy->lack, status,
            "%s; run `batchd pull %s` with the hub in reach, or to serve the copy as it is, name its "
            "folder, %s",
            err.message, copy->address.text, folder);
    else if (status != BD_OK && copy->state == BD_COPY_MISSING)
        copy->lack = err;
    bd_copy_state state = status != BD_OK ? BD_COPY_MISSING
                          : *choice.doubt ? BD_COPY_DOUBTFUL
                                          : BD_COPY_WHOLE;
    if (state <= copy->state)
        return;
    copy->state = state;
    memcpy(copy->folder, folder, sizeof folder);
    bd_hf_cache_file(cache, choice.weights, copy->weights);
    bd_error_set(&copy->lack, BD_NOT_FOUND,
                 "the copy in the cache serves without %s, which the repository may have; `batchd pull` "
                 "settles that",
                 choice.doubt);
}

void bd_hf_copy_find(bd_hf_copy *copy)
{
    const char *revision = copy->address.revision;
    copy->state = BD_COPY_MISSING;
    *copy->folder = *copy->weights = '\0';
    bd_hf_cache cache;
    if (bd_hf_cache_open(&cache, copy->address.id, &copy->lack) != BD_OK)
        return;
    bd_error_set(
        &copy->lack, BD_NOT_FOUND,
        "it is not in the cache, %s; run `batchd pull %s` with the hub in reach, or set HF_HUB_CACHE to "
        "a cache that has it",
        cache.root, copy->address.text);
    if (bd_hf_is_hash(revision)) {
        memcpy(cache.commit, revision, sizeof cache.commit);
        try_commit(&cache, copy);
        return;
    }
    if (bd_hf_cache_read_ref(&cache, BD_HF_REFS, revision))
        try_commit(&cache, copy);
    if (bd_hf_cache_read_ref(&cache, BD_HF_OWN_REFS, revision))
        try_commit(&cache, copy);
}

bool bd_hf_copy_needs_pull(const bd_hf_copy *copy)
{
    return copy->state != BD_COPY_WHOLE && !bd_hf_is_offline();
}

bd_status bd_hf_copy_accept(const bd_hf_copy *copy, const bd_error *pulled, bd_error *err)
{
    bool has_failed = pulled && pulled->status != BD_OK;
    if (copy->state == BD_COPY_DOUBTFUL && has_failed)
        bd_log(BD_LOG_WARNING, "%s", pulled->message);
    if (copy->state == BD_COPY_DOUBTFUL)
        bd_log(BD_LOG_WARNING, "%s: %s", copy->address.text, copy->lack.message);
    if (copy->state != BD_COPY_MISSING)
        return BD_OK;
    *err = has_failed ? *pulled : copy->lack;
    if (has_failed)
        return err->status;
    return bd_error_prefix(err, "%s%s", copy->address.text,
                           bd_hf_is_offline() ? ": HF_HUB_OFFLINE is set" : "");
}
