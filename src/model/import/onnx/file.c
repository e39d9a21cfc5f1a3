#include "model/import/onnx/file.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "model/import/common/hash.h"
#include "model/import/common/location.h"

typedef struct bd_data_file {
    struct stat info; /* when it was first opened */
    UT_hash_handle hh;
    char key[];
} bd_data_file;

/* NULL if it may be ONNX. None of these can start a model that a protobuf library wrote. */
static const char *other_format(const char head[BD_FILE_HEAD_SIZE])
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
    bd_model_file file;
    bd_status status = bd_model_file_open(path, &file, err);
    *files = (bd_onnx_files){path, {file.fd}, file.info};
    BD_TRY(status);
    files->stored_bytes = files->model.size = (uint64_t)files->model_info.st_size;
    if (files->model.size == 0)
        return bd_fail(err, BD_INVALID, "is empty");
    if (other_format(file.head))
        return bd_fail(err, BD_INVALID, "is not an ONNX model: it is %s", other_format(file.head));
    if (files->model.size > INT32_MAX)
        return bd_fail(err, BD_TOO_LARGE, "is past ONNX's 2 GiB limit; save the weights as external data");
    return BD_OK;
}

bd_status bd_onnx_files_check_unchanged(const bd_onnx_files *files, bd_error *err)
{
    return bd_check_unchanged(files->model.fd, &files->model_info, err);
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
    BD_TRY(bd_locate_data(files->path, location, resolved, err));
    BD_AUTO_MODEL_FILE file = {-1};
    BD_TRY(bd_model_file_open(resolved, &file, err));
    if ((uint64_t)file.info.st_size < end)
        return bd_fail(err, BD_INVALID, "is truncated: it has %" PRIu64 " bytes, but %" PRIu64 " are needed",
                       (uint64_t)file.info.st_size, end);
    if (!find_file(files->by_location, location))
        BD_TRY(note_location(files, location, &file.info, err));
    *fd = file.fd;
    file.fd = -1;
    return BD_OK;
}

bd_status bd_onnx_files_read_data(const bd_onnx_files *files, const char *location, int fd, bd_span span,
                                  void *out, bd_error *err)
{
    BD_TRY(bd_read_exactly(fd, span.begin, out, bd_span_size(span), err));
    return bd_check_unchanged(fd, &find_file(files->by_location, location)->info, err);
}

void bd_onnx_files_release(bd_onnx_files *files)
{
    if (files->model.fd >= 0)
        close(files->model.fd);
    BD_HASH_FREE(files->by_location);
    BD_HASH_FREE(files->by_inode);
}
