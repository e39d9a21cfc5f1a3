#include "fetch/blob.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/log.h"
#include "fetch/progress.h"

enum {
    READ_SIZE = 64 << 10,
    LOCK_WAIT_MS = 100,
};

BD_DEFINE_AUTO(EVP_MD_CTX)

static void close_if_open(const int *fd)
{
    if (*fd >= 0)
        close(*fd);
}
#define AUTO_CLOSE __attribute__((cleanup(close_if_open)))

/* git hashes a header before the bytes. */
static bool has_digest(int fd, off_t size, bool is_git, const char *checksum)
{
    char bytes[READ_SIZE], text[BD_HF_HASH_SIZE] = "";
    BD_AUTO(EVP_MD_CTX) context = EVP_MD_CTX_new();
    bool is_read =
        context && EVP_DigestInit_ex(context, strlen(checksum) == 40 ? EVP_sha1() : EVP_sha256(), NULL);
    if (is_read && is_git)
        is_read = EVP_DigestUpdate(context, bytes, (size_t)sprintf(bytes, "blob %jd", (intmax_t)size) + 1);
    for (ssize_t done = 0, count; is_read && done < size; done += count) {
        count = pread(fd, bytes, sizeof bytes, done);
        is_read = count > 0 && EVP_DigestUpdate(context, bytes, (size_t)count);
    }
    unsigned char digest[EVP_MAX_MD_SIZE];
    unsigned digest_size;
    if (!is_read || !EVP_DigestFinal_ex(context, digest, &digest_size))
        return false;
    for (size_t i = 0; i < digest_size; i++)
        sprintf(text + 2 * i, "%02x", digest[i]);
    return strcmp(text, checksum) == 0;
}

/* A checksum is usually git's SHA-1, or a large file's plain SHA-256. But git may use SHA-256 too. */
static bool holds(const char *path, const bd_hf_file *file)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) != 0 || !S_ISREG(status.st_mode) ||
        (file->size != BD_HF_UNKNOWN && status.st_size != file->size))
        return false;
    bool is_sha1 = strlen(file->checksum) == 40;
    return has_digest(fd, status.st_size, is_sha1, file->checksum) ||
           has_digest(fd, status.st_size, !is_sha1, file->checksum);
}

static bd_status take_lock(const bd_hf_client *client, const bd_hf_cache *cache, const bd_hf_file *file,
                           const char *label, int *fd, bd_error *err)
{
    for (int tries = 1;; tries++) {
        BD_TRY(bd_hf_cache_try_lock(cache, file->checksum, fd, err));
        if (*fd >= 0)
            return BD_OK;
        if (tries == 2)
            bd_log(BD_LOG_INFO, "%s: waiting for another download of %s", label, file->name);
        BD_TRY(bd_hf_client_wait(client, LOCK_WAIT_MS, err));
    }
}

/* Before the download, so that it does not fill the disk only to fail. */
static bd_status check_room(int fd, const bd_hf_cache *cache, const bd_hf_file *file, bd_error *err)
{
    struct statvfs disk;
    struct stat status;
    if (fstatvfs(fd, &disk) != 0 || fstat(fd, &status) != 0 || !disk.f_blocks) /* some do not tell */
        return BD_OK;
    int64_t needed = file->size - status.st_size, room;
    if (!bd_checked_mul(geteuid() ? disk.f_bavail : disk.f_bfree, disk.f_frsize, &room) || needed <= room)
        return BD_OK;
    return bd_fail(err, BD_INTERNAL,
                   "%s needs %s, but the disk of %s has %s left; free some space and try again, or set "
                   "HF_HUB_CACHE to a folder on another disk",
                   file->name, bd_size_to_text(needed).text, cache->root, bd_size_to_text(room).text);
}

/* With the lock held. The second try begins afresh, as the fault may have been in a part that was resumed. */
static bd_status download(bd_hf_client *client, const bd_hf_cache *cache, const bd_hf_file *file,
                          const char *blob, int64_t *fetched, bd_error *err)
{
    char part[PATH_MAX];
    bd_hf_cache_path(cache, part, "blobs/%s.incomplete", file->checksum);
    for (int tries = 0; tries < 2; tries++) {
        AUTO_CLOSE int fd = -1;
        BD_TRY(bd_hf_cache_create(part, &fd, err));
        BD_TRY(check_room(fd, cache, file, err));
        BD_TRY(bd_hf_client_download(client, file, fd, part, err));
        if (fsync(fd) != 0)
            return bd_hf_cache_fail(part, errno, err);
        if (holds(part, file)) {
            *fetched += lseek(fd, 0, SEEK_END);
            return rename(part, blob) == 0 ? BD_OK : bd_hf_cache_fail(blob, errno, err);
        }
        unlink(part);
    }
    return bd_fail(
        err, BD_INVALID,
        "%s arrived twice without the checksum that %s gives for it, %s; try again later, or check "
        "HF_ENDPOINT and any proxy on the way",
        file->name, bd_hf_client_host(client), file->checksum);
}

static bool is_same_file(const char *a, const char *b)
{
    struct stat first, second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

bd_status bd_hf_blob_fetch(bd_hf_client *client, const bd_hf_cache *cache, const bd_hf_file *file,
                           const char *label, int64_t *fetched, bd_error *err)
{
    char path[PATH_MAX], blob[PATH_MAX];
    if (holds(bd_hf_cache_file(cache, file->name, path), file))
        return BD_OK;
    AUTO_CLOSE int lock = -1;
    BD_TRY(take_lock(client, cache, file, label, &lock, err));
    if (!holds(bd_hf_cache_path(cache, blob, "blobs/%s", file->checksum), file))
        BD_TRY(download(client, cache, file, blob, fetched, err));
    return is_same_file(path, blob) ? BD_OK : bd_hf_cache_link(cache, file->name, file->checksum, err);
}
