#include "model/import/onnx/file.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "model/import/onnx/hash.h"
#include "model/import/onnx/location.h"

#define LFS_SIGNATURE "version https://git-lfs"
#define LFS_ADVICE "a git-lfs pointer, not the file itself; fetch that with 'git lfs pull'"

enum {
    HEAD_SIZE = 32
};

typedef struct bd_data_file {
    struct stat info; /* when it was first opened */
    UT_hash_handle hh;
    char key[];
} bd_data_file;

static void close_if_open(const int *fd)
{
    if (*fd >= 0)
        close(*fd);
}
#define AUTO_FD __attribute__((cleanup(close_if_open))) int

/* Sets *fd whatever happens. Without O_NONBLOCK, opening a FIFO would wait for a writer. */
static bd_status open_regular(const char *path, int *fd, struct stat *info, char head[HEAD_SIZE],
                              bd_error *err)
{
    *fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (*fd < 0 || fstat(*fd, info) != 0)
        return bd_fail_with_errno(err);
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

bd_status bd_onnx_files_open(bd_onnx_files *files, const char *path, bd_error *err)
{
    *files = (bd_onnx_files){.path = path};
    char head[HEAD_SIZE] = {0};
    BD_TRY(open_regular(path, &files->model.fd, &files->model_info, head, err));
    files->stored_bytes = files->model.size = (uint64_t)files->model_info.st_size;
    if (files->model.size == 0)
        return bd_fail(err, BD_INVALID, "is empty");
    if (other_format(head))
        return bd_fail(err, BD_INVALID, "is not an ONNX model: it is %s", other_format(head));
    if (files->model.size > INT32_MAX)
        return bd_fail(err, BD_TOO_LARGE, "is past ONNX's 2 GiB limit; save the weights as external data");
    return BD_OK;
}

static bd_status check_unchanged(int fd, const struct stat *before, bd_error *err)
{
    struct stat now;
    if (fstat(fd, &now) != 0)
        return bd_fail_with_errno(err);
    if (now.st_ino != before->st_ino || now.st_size != before->st_size ||
        now.st_mtim.tv_sec != before->st_mtim.tv_sec || now.st_mtim.tv_nsec != before->st_mtim.tv_nsec)
        return bd_fail(err, BD_UNAVAILABLE, "changed while it was being read");
    return BD_OK;
}

bd_status bd_onnx_files_check_unchanged(const bd_onnx_files *files, bd_error *err)
{
    return check_unchanged(files->model.fd, &files->model_info, err);
}

static const bd_data_file *find_file(const bd_data_file *table, const char *key)
{
    const bd_data_file *file;
    HASH_FIND_STR(table, key, file);
    return file;
}

static bd_status add_file(bd_data_file **table, const char *key, const struct stat *info, bd_error *err)
{
    size_t size = strlen(key);
    bd_data_file *file = calloc(1, sizeof *file + size);
    if (!file)
        return bd_no_memory(err);
    file->info = *info;
    memcpy(file->key, key, size);
    return BD_HASH_ADD(*table, file->key, size, file, err);
}

/* Several locations may lead to one file, which is counted once. */
static bd_status note_location(bd_onnx_files *files, const char *location, const struct stat *info,
                               bd_error *err)
{
    BD_TRY(add_file(&files->by_location, location, info, err));
    char inode[40];
    snprintf(inode, sizeof inode, "%jx:%jx", (uintmax_t)info->st_dev, (uintmax_t)info->st_ino);
    if (find_file(files->by_inode, inode))
        return BD_OK;
    files->stored_bytes += (uint64_t)info->st_size;
    return add_file(&files->by_inode, inode, info, err);
}

bd_status bd_onnx_files_open_data(bd_onnx_files *files, const char *location, uint64_t end, int *fd,
                                  bd_error *err)
{
    char resolved[PATH_MAX];
    BD_TRY(bd_onnx_locate(files->path, location, resolved, err));
    AUTO_FD opened = -1;
    struct stat info = {0};
    char head[HEAD_SIZE] = {0};
    BD_TRY(open_regular(resolved, &opened, &info, head, err));
    if ((uint64_t)info.st_size < end)
        return bd_fail(err, BD_INVALID, "is truncated: it has %" PRIu64 " bytes, but %" PRIu64 " are needed",
                       (uint64_t)info.st_size, end);
    if (!find_file(files->by_location, location))
        BD_TRY(note_location(files, location, &info, err));
    *fd = opened;
    opened = -1;
    return BD_OK;
}

bd_status bd_onnx_files_read_data(const bd_onnx_files *files, const char *location, int fd, bd_span span,
                                  void *out, bd_error *err)
{
    BD_TRY(bd_read_exactly(fd, span.begin, out, bd_span_size(span), err));
    return check_unchanged(fd, &find_file(files->by_location, location)->info, err);
}

void bd_onnx_files_release(bd_onnx_files *files)
{
    close_if_open(&files->model.fd);
    BD_HASH_FREE(files->by_location);
    BD_HASH_FREE(files->by_inode);
}
