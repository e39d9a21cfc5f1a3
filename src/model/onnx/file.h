/* src/model/onnx/file.h: the files that a model is read from. They are read, never mapped, so that
 * overwriting one cannot change or crash a loaded model. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/status.h"

typedef struct bd_onnx_files {
    const char *path;      /* of the model file; set by the caller, and the rest zeroed */
    uint64_t stored_bytes; /* the size of all distinct files opened so far */
    struct bd_data_file *seen;
} bd_onnx_files;

/* The whole model file, which the caller frees. A file of some other well-known kind is refused. */
BD_MUST_USE bd_status bd_onnx_files_read_model(bd_onnx_files *files, uint8_t **bytes, size_t *size,
                                               bd_error *err);

/* Opens external data that holds at least `end` bytes; the caller closes *fd. `location` must lead,
 * after following links, into the model's folder or the folder of the model file's target. */
BD_MUST_USE bd_status bd_onnx_files_open_data(bd_onnx_files *files, const char *location, uint64_t end,
                                              int *fd, bd_error *err);

BD_MUST_USE bd_status bd_read_exactly(int fd, uint64_t offset, void *out, size_t size, bd_error *err);

void bd_onnx_files_release(bd_onnx_files *files);
