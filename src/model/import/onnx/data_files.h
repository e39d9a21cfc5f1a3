/* src/model/import/onnx/data_files.h: which files hold a model's external data, short of loading it. Any
 * thread. */
#pragma once

#include <stddef.h>

#include "base/status.h"

/* Lists the locations that the file's tensors name, for bd_locate_data, as a glibc argz vector that the
 * caller frees. One may be listed twice. A damaged file gives those before the damage. On failure the outputs
 * are untouched. */
BD_MUST_USE bd_status bd_onnx_list_data_files(const char *path, char **locations, size_t *size,
                                              bd_error *err);
