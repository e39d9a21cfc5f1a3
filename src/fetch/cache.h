/* src/fetch/cache.h: one repository's part of huggingface_hub's cache, which docs/hub.md describes. Other
 * threads and programs may use it meanwhile, so each change is one atomic step. Names must have passed
 * bd_hf_join, and commits and checksums bd_hf_is_hash. */
#pragma once

#include <limits.h>

#include "fetch/address.h"
#include "fetch/environment.h"

#define BD_HF_REFS "refs"
/* The same, but of the last commit that was whole. huggingface_hub moves its refs before it has the files. */
#define BD_HF_OWN_REFS ".batchd/refs"

typedef struct bd_hf_cache {
    char root[BD_HF_SETTING_SIZE];
    char repository[sizeof "models---" + BD_HF_ID_SIZE]; /* its folder there */
    char commit[BD_HF_HASH_SIZE];                        /* the caller sets it */
} bd_hf_cache;

/* Touches no file. */
BD_MUST_USE bd_status bd_hf_cache_open(bd_hf_cache *cache, const char *id, bd_error *err);

/* A path in the repository's folder. Returns `out`. */
char *bd_hf_cache_path(const bd_hf_cache *cache, char out[PATH_MAX], const char *format, ...) BD_PRINTF(3, 4);

/* The path of a file in the commit's snapshot, or with "" of that folder. Returns `out`. */
char *bd_hf_cache_file(const bd_hf_cache *cache, const char *name, char out[PATH_MAX]);

/* Sets cache->commit from one of the two folders of refs, or returns false. */
bool bd_hf_cache_read_ref(bd_hf_cache *cache, const char *refs, const char *revision);
BD_MUST_USE bd_status bd_hf_cache_write_refs(const bd_hf_cache *cache, const char *revision, bd_error *err);

/* Whether the hub has said that the commit has no such file. */
bool bd_hf_cache_is_absent(const bd_hf_cache *cache, const char *name);
BD_MUST_USE bd_status bd_hf_cache_set_absent(const bd_hf_cache *cache, const char *name, bool is_absent,
                                             bd_error *err);

/* Puts a blob into the snapshot under `name`. */
BD_MUST_USE bd_status bd_hf_cache_link(const bd_hf_cache *cache, const char *name, const char *checksum,
                                       bd_error *err);

/* Takes the lock that huggingface_hub holds while it writes this blob, until the caller closes *fd. That is
 * -1 if another has it. */
BD_MUST_USE bd_status bd_hf_cache_try_lock(const bd_hf_cache *cache, const char *checksum, int *fd,
                                           bd_error *err);

/* Opens a file for reading and writing, and makes it and its folders if need be. The caller closes *fd. */
BD_MUST_USE bd_status bd_hf_cache_create(const char *path, int *fd, bd_error *err);

/* For a write that failed with this errno. Returns the status. */
bd_status bd_hf_cache_fail(const char *path, int error, bd_error *err);

/* Whether `folder` is a snapshot in a cache, or a link to one; then `id` is its ORG/NAME, or the NAME of a
 * model from before there were publishers. */
bool bd_hf_snapshot_id(const char *folder, char id[BD_HF_ID_SIZE]);
