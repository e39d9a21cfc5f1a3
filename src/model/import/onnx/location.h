/* src/model/import/onnx/location.h: which file a tensor's external data may come from. */
#pragma once

#include <limits.h>

#include "base/status.h"

/* Looks for `location` beside the model's path, and then beside each path that it links to in turn. After
 * links are followed the file must lie in one of those folders, or be a shared blob that a snapshot in a
 * Hugging Face cache links to. */
BD_MUST_USE bd_status bd_onnx_locate(const char *model, const char *location, char resolved[PATH_MAX],
                                     bd_error *err);

/* Fills *err from errno. */
bd_status bd_fail_with_errno(bd_error *err);
