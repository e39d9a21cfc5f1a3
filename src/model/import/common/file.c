#include "model/import/common/file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "a model's bytes are used as they are stored");

bd_status bd_fail_with_errno(bd_error *err)
{
    char text[128];
    bd_status status = errno == ENOENT ? BD_NOT_FOUND : errno == ENOMEM ? BD_NO_MEMORY : BD_INVALID;
    return bd_fail(err, status, "%s", strerror_r(errno, text, sizeof text));
}

bd_status bd_read_exactly(int fd, uint64_t offset, void *out, size_t size, bd_error *err)
{
    char text[128];
    for (size_t done = 0; done < size;) {
        ssize_t got = pread(fd, (char *)out + done, size - done, (off_t)(offset + done));
        if (got == 0)
            return bd_fail(err, BD_INVALID, "the file was truncated while it was being read");
        if (got < 0 && errno != EINTR)
            return bd_fail(err, BD_INVALID, "%s", strerror_r(errno, text, sizeof text));
        done += (size_t)BD_MAX(got, 0);
    }
    return BD_OK;
}

bd_status bd_refuse_lfs_pointer(nd_string start, bd_error *err)
{
    if (!bd_has_prefix(start, "version https://git-lfs"))
        return BD_OK;
    return bd_fail(err, BD_INVALID,
                   "is a git-lfs pointer, not the file itself; fetch that with 'git lfs pull'");
}

bd_status bd_model_file_open(const char *path, bd_model_file *file, bd_error *err)
{
    /* Without O_NONBLOCK, opening a FIFO would wait for a writer. */
    *file = (bd_model_file){open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY)};
    const struct stat *info = &file->info;
    if (file->fd < 0 || fstat(file->fd, &file->info) != 0)
        return bd_fail_with_errno(err);
    if (!S_ISREG(info->st_mode))
        return bd_fail(err, BD_INVALID, "is %s", S_ISDIR(info->st_mode) ? "a folder" : "not a regular file");
    BD_TRY(bd_read_exactly(file->fd, 0, file->head, (size_t)BD_MIN(info->st_size, BD_FILE_HEAD_SIZE), err));
    return bd_refuse_lfs_pointer((nd_string){file->head, BD_FILE_HEAD_SIZE}, err);
}

void bd_model_file_close(bd_model_file *file)
{
    if (file->fd >= 0)
        close(file->fd);
    file->fd = -1;
}

bd_status bd_read_whole_file(const char *path, size_t limit, char **text, size_t *size, bd_error *err)
{
    BD_AUTO_MODEL_FILE file = {-1};
    BD_TRY(bd_model_file_open(path, &file, err));
    *size = (size_t)file.info.st_size;
    if (*size > limit)
        return bd_fail(err, BD_TOO_LARGE, "has %zu bytes, and the limit is %zu", *size, limit);
    BD_AUTO_FREE char *bytes = malloc(*size + 1);
    if (!bytes)
        return bd_no_memory(err);
    BD_TRY(bd_read_exactly(file.fd, 0, bytes, *size, err));
    *text = BD_TAKE(bytes);
    return BD_OK;
}

bd_status bd_check_unchanged(int fd, const struct stat *before, bd_error *err)
{
    struct stat now;
    if (fstat(fd, &now) != 0)
        return bd_fail_with_errno(err);
    if (now.st_ino != before->st_ino || now.st_size != before->st_size ||
        now.st_mtim.tv_sec != before->st_mtim.tv_sec || now.st_mtim.tv_nsec != before->st_mtim.tv_nsec)
        return bd_fail(err, BD_UNAVAILABLE, "changed while it was being read");
    return BD_OK;
}
