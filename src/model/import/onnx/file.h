/* src/model/import/onnx/file.h: a model file and its external data. One that changes during the load fails
 * it. */
#pragma once

#include <sys/stat.h>

#include "model/import/onnx/wire.h"

typedef struct bd_onnx_files {
    const char *path; /* of the model file */
    bd_wire model;
    struct stat model_info;
    uint64_t stored_bytes; /* the size of all distinct files opened so far */
    struct bd_data_file *by_location, *by_inode;
} bd_onnx_files;

/* Opens the model file. One of some other well-known kind is refused. Release *files whatever happens. */
BD_MUST_USE bd_status bd_onnx_files_open(bd_onnx_files *files, const char *path, bd_error *err);

/* BD_UNAVAILABLE if the model file has been written to since it was opened. */
BD_MUST_USE bd_status bd_onnx_files_check_unchanged(const bd_onnx_files *files, bd_error *err);

/* Opens external data that holds at least `end` bytes; see location.h. The caller closes *fd. */
BD_MUST_USE bd_status bd_onnx_files_open_data(bd_onnx_files *files, const char *location, uint64_t end,
                                              int *fd, bd_error *err);

/* Reads from what `location` opened. BD_UNAVAILABLE if it is not as it was when it was first opened. */
BD_MUST_USE bd_status bd_onnx_files_read_data(const bd_onnx_files *files, const char *location, int fd,
                                              bd_span span, void *out, bd_error *err);

void bd_onnx_files_release(bd_onnx_files *files);
