#include "fetch/pull.h"

#include <stdio.h>

#include "base/log.h"
#include "fetch/blob.h"
#include "fetch/choice.h"
#include "fetch/progress.h"

enum {
    MOST_FILES = 4096
};

typedef struct known_file {
    bd_hf_file file; /* with no checksum if it is absent */
    bool is_taken;
} known_file;

typedef struct pull {
    const bd_hf_address *address;
    bd_hf_client *client;
    bd_hf_cache cache;
    known_file *files;
    size_t count;
    int64_t fetched_bytes;
} pull;

/* Asks the hub once for each name. *out lasts until the next call. */
static bd_status describe(pull *p, const char *name, known_file **out, bd_error *err)
{
    for (size_t i = 0; i < p->count; i++) {
        *out = &p->files[i];
        if (strcmp(p->files[i].file.name, name) == 0)
            return BD_OK;
    }
    if (p->count == MOST_FILES)
        return bd_fail(err, BD_TOO_LARGE, "a model may have %d files", MOST_FILES);
    known_file *files = reallocarray(p->files, p->count + 1, sizeof *files);
    if (!files)
        return bd_no_memory(err);
    p->files = files;
    *out = memset(&files[p->count++], 0, sizeof *files);
    snprintf((*out)->file.name, sizeof(*out)->file.name, "%s", name);
    return bd_hf_client_describe(p->client, &(*out)->file, err);
}

static bd_status look(void *context, const char *name, bd_presence *out, bd_error *err)
{
    pull *p = context;
    known_file *known;
    BD_TRY(describe(p, name, &known, err));
    *out = *known->file.checksum ? BD_FILE_PRESENT : BD_FILE_ABSENT;
    return bd_hf_cache_set_absent(&p->cache, name, *out == BD_FILE_ABSENT, err);
}

static bd_status take(void *context, const char *name, bd_error *err)
{
    pull *p = context;
    known_file *known;
    BD_TRY(describe(p, name, &known, err));
    if (known->is_taken)
        return BD_OK;
    known->is_taken = true;
    return bd_hf_blob_fetch(p->client, &p->cache, &known->file, p->address->text, &p->fetched_bytes, err);
}

/* The hub names the commit even for a file that is missing, but mirrors do not. */
static bd_status find_commit(pull *p, bd_error *err)
{
    static const char *const usual[] = {"config.json", "modules.json", "model.onnx", "onnx/model.onnx"};
    const char *commit = bd_hf_client_commit(p->client);
    for (size_t i = 0; i < BD_COUNT(usual) && !*commit; i++) {
        p->count = 0; /* an answer that names no commit may be of another one */
        BD_TRY(describe(p, usual[i], &(known_file *){0}, err));
    }
    if (!*commit)
        return bd_fail(err, BD_NOT_FOUND,
                       "%s has no such repository or revision, or no config.json or model.onnx in it; check "
                       "the spelling, and HF_ENDPOINT",
                       bd_hf_client_host(p->client));
    memcpy(p->cache.commit, commit, sizeof p->cache.commit);
    return BD_OK;
}

static bd_status run(pull *p, const bd_fetch_options *options, bd_error *err)
{
    BD_TRY(bd_hf_cache_open(&p->cache, p->address->id, err));
    BD_TRY(bd_hf_client_new(p->address, options, &p->client, err));
    BD_TRY(find_commit(p, err));
    BD_TRY(bd_choose_files(&(bd_file_source){&p->cache, look, take, p}, &(bd_choice){0}, err));
    BD_TRY(bd_hf_cache_write_refs(&p->cache, p->address->revision, err));
    if (p->fetched_bytes)
        bd_log(BD_LOG_INFO, "%s: fetched %s of commit %s", p->address->text,
               bd_size_to_text(p->fetched_bytes).text, p->cache.commit);
    else
        bd_log(BD_LOG_INFO, "%s: the cache has all of commit %s", p->address->text, p->cache.commit);
    return BD_OK;
}

bd_status bd_hf_pull(const bd_hf_address *address, const bd_fetch_options *options, bd_error *err)
{
    pull p = {.address = address};
    bd_status status = run(&p, options, err);
    bd_hf_client_free(p.client);
    free(p.files);
    return status == BD_OK ? BD_OK : bd_error_prefix(err, "%s", address->text);
}

bd_status bd_hf_complete(const bd_hf_copy *copy, const atomic_bool *is_cancelled, bd_error *err)
{
    return bd_hf_pull(&copy->address, &(bd_fetch_options){is_cancelled, copy->state != BD_COPY_MISSING}, err);
}
