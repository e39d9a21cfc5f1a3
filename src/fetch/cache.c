#include "fetch/cache.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/util.h"

#define PREFIX "models--"

/* The limits on the root, on names and on revisions leave room for the longest. */
BD_PRINTF(2, 3) static char *format_path(char out[PATH_MAX], const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(out, PATH_MAX, format, args);
    va_end(args);
    return out;
}

bd_status bd_hf_cache_open(bd_hf_cache *cache, const char *id, bd_error *err)
{
    int size = (int)strcspn(id, "/");
    snprintf(cache->repository, sizeof cache->repository, PREFIX "%.*s--%s", size, id, id + size + 1);
    *cache->commit = '\0';
    return bd_hf_cache_folder(cache->root, err);
}

char *bd_hf_cache_path(const bd_hf_cache *cache, char out[PATH_MAX], const char *format, ...)
{
    size_t used = strlen(format_path(out, "%s/%s/", cache->root, cache->repository));
    va_list args;
    va_start(args, format);
    vsnprintf(out + used, PATH_MAX - used, format, args);
    va_end(args);
    return out;
}

char *bd_hf_cache_file(const bd_hf_cache *cache, const char *name, char out[PATH_MAX])
{
    return bd_hf_cache_path(cache, out, "snapshots/%s%s%s", cache->commit, *name ? "/" : "", name);
}

bd_status bd_hf_cache_fail(const char *path, int error, bd_error *err)
{
    bool is_full = error == ENOSPC || error == EDQUOT || error == EFBIG;
    return bd_fail(err, BD_INTERNAL, "cannot write %s: %s; %s", path, strerror(error),
                   is_full ? "free some space and try again, or set HF_HUB_CACHE to a folder on another disk"
                           : "set HF_HOME or HF_HUB_CACHE to a folder that this user may write to");
}

static bd_status make_parents(const char *path, bd_error *err)
{
    char folder[PATH_MAX];
    format_path(folder, "%s", path);
    for (char *slash = folder; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        if (access(folder, F_OK) != 0 && mkdir(folder, 0777) != 0 && errno != EEXIST)
            return bd_hf_cache_fail(folder, errno, err);
    }
    return BD_OK;
}

bd_status bd_hf_cache_create(const char *path, int *fd, bd_error *err)
{
    BD_TRY(make_parents(path, err));
    *fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
    return *fd < 0 ? bd_hf_cache_fail(path, errno, err) : BD_OK;
}

/* Among the blobs, where one that is left behind is taken for a broken download, and not for a file or a ref.
 */
static char *spare_path(const bd_hf_cache *cache, char out[PATH_MAX])
{
    uint64_t number;
    if (getrandom(&number, sizeof number, 0) < 0)
        number = (uint64_t)gettid();
    return bd_hf_cache_path(cache, out, "blobs/%016jx.incomplete", (uintmax_t)number);
}

/* `error` is from making the spare file. */
static bd_status move_into_place(const char *spare, int error, const char *path, bd_error *err)
{
    if (!error && rename(spare, path) == 0)
        return BD_OK;
    error = error ? error : errno;
    unlink(spare);
    return bd_hf_cache_fail(path, error, err);
}

bool bd_hf_cache_read_ref(bd_hf_cache *cache, const char *refs, const char *revision)
{
    char path[PATH_MAX], text[2 * BD_HF_HASH_SIZE] = "";
    FILE *file = fopen(bd_hf_cache_path(cache, path, "%s/%s", refs, revision), "re");
    if (!file)
        return false;
    bool has_text = fgets(text, sizeof text, file);
    (void)fclose(file);
    text[strcspn(text, " \t\r\n")] = '\0';
    if (!has_text || !bd_hf_is_hash(text))
        return false;
    memcpy(cache->commit, text, sizeof cache->commit);
    return true;
}

static bd_status write_ref(const bd_hf_cache *cache, const char *refs, const char *revision, bd_error *err)
{
    bd_hf_cache old = *cache;
    if (bd_hf_cache_read_ref(&old, refs, revision) && strcmp(old.commit, cache->commit) == 0)
        return BD_OK;
    char path[PATH_MAX], spare[PATH_MAX];
    int fd;
    BD_TRY(make_parents(bd_hf_cache_path(cache, path, "%s/%s", refs, revision), err));
    BD_TRY(bd_hf_cache_create(spare_path(cache, spare), &fd, err));
    int error = dprintf(fd, "%s", cache->commit) > 0 && fsync(fd) == 0 ? 0 : errno;
    close(fd);
    return move_into_place(spare, error, path, err);
}

bd_status bd_hf_cache_write_refs(const bd_hf_cache *cache, const char *revision, bd_error *err)
{
    if (strcmp(revision, cache->commit) == 0)
        return BD_OK;
    BD_TRY(write_ref(cache, BD_HF_OWN_REFS, revision, err));
    return write_ref(cache, BD_HF_REFS, revision, err);
}

static char *marker_path(const bd_hf_cache *cache, const char *name, char out[PATH_MAX])
{
    return bd_hf_cache_path(cache, out, ".no_exist/%s/%s", cache->commit, name);
}

bool bd_hf_cache_is_absent(const bd_hf_cache *cache, const char *name)
{
    char path[PATH_MAX];
    struct stat status;
    return stat(marker_path(cache, name, path), &status) == 0 && S_ISREG(status.st_mode);
}

bd_status bd_hf_cache_set_absent(const bd_hf_cache *cache, const char *name, bool is_absent, bd_error *err)
{
    if (bd_hf_cache_is_absent(cache, name) == is_absent)
        return BD_OK;
    char path[PATH_MAX];
    if (!is_absent)
        return unlink(marker_path(cache, name, path)) == 0 || errno == ENOENT
                   ? BD_OK
                   : bd_hf_cache_fail(path, errno, err);
    /* huggingface_hub takes a repository without this folder for a damaged one. */
    BD_TRY(make_parents(bd_hf_cache_path(cache, path, "snapshots/"), err));
    int fd;
    BD_TRY(bd_hf_cache_create(marker_path(cache, name, path), &fd, err));
    close(fd);
    return BD_OK;
}

bd_status bd_hf_cache_link(const bd_hf_cache *cache, const char *name, const char *checksum, bd_error *err)
{
    char path[PATH_MAX], spare[PATH_MAX], target[PATH_MAX], *end = target;
    for (const char *slash = name; (slash = strchr(slash, '/')); slash++)
        end = stpcpy(end, "../");
    stpcpy(stpcpy(end, "../../blobs/"), checksum);
    BD_TRY(make_parents(bd_hf_cache_file(cache, name, path), err));
    int error = symlink(target, spare_path(cache, spare)) == 0 ? 0 : errno;
    return move_into_place(spare, error, path, err);
}

bd_status bd_hf_cache_try_lock(const bd_hf_cache *cache, const char *checksum, int *fd, bd_error *err)
{
    char path[PATH_MAX];
    format_path(path, "%s/.locks/%s/%s.lock", cache->root, cache->repository, checksum);
    BD_TRY(bd_hf_cache_create(path, fd, err));
    int error = flock(*fd, LOCK_EX | LOCK_NB) == 0 ? 0 : errno;
    struct stat status;
    /* Python may delete the file as it unlocks. Where a file system has no locks, the checksum remains. */
    if (error == EWOULDBLOCK || (!error && fstat(*fd, &status) == 0 && status.st_nlink == 0)) {
        close(*fd);
        *fd = -1;
    }
    return BD_OK;
}

bool bd_hf_snapshot_id(const char *folder, char id[BD_HF_ID_SIZE])
{
    char real[PATH_MAX];
    if (!realpath(folder, real) || !bd_hf_is_hash(basename(real)))
        return false;
    char *snapshots = dirname(real);
    if (strcmp(basename(snapshots), "snapshots") != 0)
        return false;
    const char *name = basename(dirname(snapshots));
    if (!bd_has_prefix(bd_string(name), PREFIX))
        return false;
    name += strlen(PREFIX);
    const char *dashes = strstr(name, "--");
    int size = dashes ? snprintf(id, BD_HF_ID_SIZE, "%.*s/%s", (int)(dashes - name), name, dashes + 2)
                      : snprintf(id, BD_HF_ID_SIZE, "%s", name);
    return size > 0 && size < BD_HF_ID_SIZE && (!dashes || bd_hf_is_id(bd_string(id)));
}
