#include "model/import/common/location.h"

#include <errno.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "model/import/common/file.h"

#define SHARED_BLOBS_MARKER ".huggingface-shared-blobs"

enum {
    MAX_LINKS = 40 /* as in Linux */
};

typedef struct folders {
    char *paths[MAX_LINKS + 1]; /* resolved */
    size_t count;
} folders;

static void release_folders(folders *list)
{
    for (size_t i = 0; i < list->count; i++)
        free(list->paths[i]);
}

static bool is_inside(const char *path, const char *folder)
{
    size_t length = strlen(folder);
    return strncmp(path, folder, length) == 0 && (path[length] == '/' || !path[length] || length == 1);
}

/* These two set errno when they fail. */
static bool join(const char *folder, const char *name, char out[PATH_MAX])
{
    errno = ENAMETOOLONG;
    return snprintf(out, PATH_MAX, "%s/%s", folder, name) < PATH_MAX;
}

static bool resolve_folder_of(const char *path, char out[PATH_MAX])
{
    char copy[PATH_MAX];
    errno = ENAMETOOLONG;
    return snprintf(copy, sizeof copy, "%s", path) < PATH_MAX && realpath(dirname(copy), out);
}

/* huggingface_hub keeps the files of all of a cache's models as CACHE/blobs/XX/HASH. */
static bool holds_shared_blobs(const char *folder)
{
    char marker[PATH_MAX];
    return join(folder, "../" SHARED_BLOBS_MARKER, marker) && access(marker, F_OK) == 0;
}

/* The folder of a shared blob is not the model's: it holds other models' files too. */
static bd_status find_folders(const char *model, folders *out, bd_error *err)
{
    char folder[PATH_MAX], target[PATH_MAX], next[PATH_MAX];
    for (const char *path = model; out->count <= MAX_LINKS; path = next) {
        if (!resolve_folder_of(path, folder))
            return bd_fail_with_errno(err);
        if (holds_shared_blobs(folder))
            break;
        if (!(out->paths[out->count++] = strdup(folder)))
            return bd_no_memory(err);
        ssize_t size = readlink(path, target, sizeof target - 1);
        if (size < 0)
            break;
        target[size] = '\0';
        if (!join(target[0] == '/' ? "" : folder, target, next))
            return bd_fail_with_errno(err);
    }
    return BD_OK;
}

/* Whether `link` lies in `folder` and leads to a shared blob of the cache that holds that folder. */
static bool is_snapshots_blob(const char *folder, const char *link, const char *resolved)
{
    char links_folder[PATH_MAX], blobs_folder[PATH_MAX];
    return resolve_folder_of(link, links_folder) && is_inside(links_folder, folder) &&
           resolve_folder_of(resolved, blobs_folder) && holds_shared_blobs(blobs_folder) &&
           is_inside(folder, dirname(dirname(blobs_folder)));
}

bd_status bd_locate_data(const char *model, const char *location, char resolved[PATH_MAX], bd_error *err)
{
    if (location[0] == '/')
        return bd_fail(err, BD_INVALID, "must be a path relative to the model's folder");
    __attribute__((cleanup(release_folders))) folders own = {0};
    BD_TRY(find_folders(model, &own, err));

    char path[PATH_MAX];
    errno = ENOENT;
    for (size_t found = 0; found < own.count && errno == ENOENT; found++) {
        if (!join(own.paths[found], location, path) || !realpath(path, resolved))
            continue;
        bool is_own = is_snapshots_blob(own.paths[found], path, resolved);
        for (size_t i = 0; i < own.count; i++)
            is_own |= is_inside(resolved, own.paths[i]);
        return is_own ? BD_OK : bd_fail(err, BD_INVALID, "is outside the model's folder");
    }
    return bd_fail_with_errno(err);
}
