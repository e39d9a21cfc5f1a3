#include "model/onnx/file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "model/onnx/hash.h"

#define LFS_SIGNATURE "version https://git-lfs"
#define LFS_ADVICE "a git-lfs pointer, not the file itself; fetch that with 'git lfs pull'"

enum {
    HEAD_SIZE = 32
};

typedef struct bd_data_file {
    char identity[40]; /* device and inode */
    UT_hash_handle hh;
} bd_data_file;

static bd_status fail_with_errno(bd_error *err)
{
    char text[128];
    bd_status status = errno == ENOENT ? BD_NOT_FOUND : BD_INVALID;
    return bd_fail(err, status, "%s", strerror_r(errno, text, sizeof text));
}

static void close_if_open(const int *fd)
{
    if (*fd >= 0)
        close(*fd);
}
#define AUTO_FD __attribute__((cleanup(close_if_open))) int

bd_status bd_read_exactly(int fd, uint64_t offset, void *out, size_t size, bd_error *err)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = pread(fd, (char *)out + done, size - done, (off_t)(offset + done));
        if (got == 0)
            return bd_fail(err, BD_INVALID, "the file was truncated while it was being read");
        if (got < 0 && errno != EINTR)
            return fail_with_errno(err);
        done += (size_t)BD_MAX(got, 0);
    }
    return BD_OK;
}

/* Sets *fd whatever happens. Without O_NONBLOCK, opening a FIFO would wait for a writer. */
static bd_status open_regular(const char *path, int *fd, struct stat *info, char head[HEAD_SIZE],
                              bd_error *err)
{
    *fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (*fd < 0 || fstat(*fd, info) != 0)
        return fail_with_errno(err);
    if (!S_ISREG(info->st_mode))
        return bd_fail(err, BD_INVALID, "is %s", S_ISDIR(info->st_mode) ? "a folder" : "not a regular file");
    BD_TRY(bd_read_exactly(*fd, 0, head, (size_t)BD_MIN(info->st_size, HEAD_SIZE), err));
    if (strncmp(head, LFS_SIGNATURE, strlen(LFS_SIGNATURE)) == 0)
        return bd_fail(err, BD_INVALID, "is " LFS_ADVICE);
    return BD_OK;
}

/* NULL if it may be ONNX. None of these can start a model that a protobuf library wrote. */
static const char *other_format(const char head[HEAD_SIZE])
{
    static const struct {
        size_t offset;
        const char *signature, *what;
    } formats[] = {
        {0, "PK\3\4", "a zip archive, as PyTorch checkpoints are"},
        {0, "\x80", "a Python pickle"},
        {0, "\x1f\x8b", "gzip-compressed"},
        {0, "\x89HDF", "an HDF5 file"},
        {0, "GGUF", "a GGUF file"},
        {0, "<", "a web page or other text"},
        {0, "{", "JSON"},
        {4, "ORTM", "in onnxruntime's own format"},
        {4, "TFL3", "a TensorFlow Lite model"},
    };
    for (size_t i = 0; i < BD_COUNT(formats); i++)
        if (memcmp(head + formats[i].offset, formats[i].signature, strlen(formats[i].signature)) == 0)
            return formats[i].what;
    return memcmp(head + 4, "\0\0\0\0{\"", 6) == 0 ? "a safetensors file" : NULL;
}

bd_status bd_onnx_files_read_model(bd_onnx_files *files, uint8_t **bytes, size_t *size, bd_error *err)
{
    AUTO_FD fd = -1;
    struct stat info;
    char head[HEAD_SIZE] = {0};
    BD_TRY(open_regular(files->path, &fd, &info, head, err));
    if (info.st_size == 0)
        return bd_fail(err, BD_INVALID, "is empty");
    if (other_format(head))
        return bd_fail(err, BD_INVALID, "is not an ONNX model: it is %s", other_format(head));
    if (info.st_size > INT32_MAX)
        return bd_fail(err, BD_TOO_LARGE, "is past ONNX's 2 GiB limit; save the weights as external data");

    BD_AUTO_FREE uint8_t *content = malloc((size_t)info.st_size);
    if (!content)
        return bd_no_memory(err);
    BD_TRY(bd_read_exactly(fd, 0, content, (size_t)info.st_size, err));
    *bytes = BD_TAKE(content);
    *size = (size_t)info.st_size;
    files->stored_bytes += *size;
    return BD_OK;
}

static bool is_inside(const char *path, const char *folder)
{
    size_t length = strlen(folder);
    return strncmp(path, folder, length) == 0 && (path[length] == '/' || length == 1);
}

static bool resolve_in(const char *folder, const char *location, char resolved[PATH_MAX])
{
    BD_AUTO_FREE char *joined = malloc(strlen(folder) + strlen(location) + 2);
    if (!joined)
        return false;
    stpcpy(stpcpy(stpcpy(joined, folder), "/"), location);
    return realpath(joined, resolved) != NULL;
}

static bd_status resolve(const char *model, const char *location, char resolved[PATH_MAX], bd_error *err)
{
    BD_AUTO_FREE char *given = strdup(model);
    BD_AUTO_FREE char *folder = given ? realpath(dirname(given), NULL) : NULL;
    BD_AUTO_FREE char *target = folder ? realpath(model, NULL) : NULL;
    if (!target)
        return fail_with_errno(err);
    const char *target_folder = dirname(target);

    if (location[0] == '/')
        return bd_fail(err, BD_INVALID, "must be a path relative to the model's folder");
    if (!resolve_in(folder, location, resolved) &&
        (errno != ENOENT || !resolve_in(target_folder, location, resolved)))
        return fail_with_errno(err);
    if (!is_inside(resolved, folder) && !is_inside(resolved, target_folder))
        return bd_fail(err, BD_INVALID, "is outside the model's folder");
    return BD_OK;
}

static bd_status count_once(bd_onnx_files *files, const struct stat *info, bd_error *err)
{
    char identity[sizeof files->seen->identity];
    size_t size = (size_t)snprintf(identity, sizeof identity, "%jx:%jx", (uintmax_t)info->st_dev,
                                   (uintmax_t)info->st_ino);
    bd_data_file *file;
    HASH_FIND(hh, files->seen, identity, size, file);
    if (file)
        return BD_OK;
    file = calloc(1, sizeof *file);
    if (!file)
        return bd_no_memory(err);
    memcpy(file->identity, identity, size);
    files->stored_bytes += (uint64_t)info->st_size;
    return BD_HASH_ADD(files->seen, file->identity, size, file, err);
}

bd_status bd_onnx_files_open_data(bd_onnx_files *files, const char *location, uint64_t end, int *fd,
                                  bd_error *err)
{
    char resolved[PATH_MAX];
    BD_TRY(resolve(files->path, location, resolved, err));
    AUTO_FD opened = -1;
    struct stat info;
    char head[HEAD_SIZE] = {0};
    BD_TRY(open_regular(resolved, &opened, &info, head, err));
    if ((uint64_t)info.st_size < end)
        return bd_fail(err, BD_INVALID, "is truncated: it has %" PRIu64 " bytes, but %" PRIu64 " are needed",
                       (uint64_t)info.st_size, end);
    BD_TRY(count_once(files, &info, err));
    *fd = opened;
    opened = -1;
    return BD_OK;
}

void bd_onnx_files_release(bd_onnx_files *files)
{
    BD_HASH_FREE(files->seen);
}
