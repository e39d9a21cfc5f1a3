/* src/model/import/common/location.h: which file external data or a shard may come from. */
#pragma once

#include <limits.h>

#include "base/status.h"

/* Looks for `location` beside the model's path, and then beside each path that it links to in turn. After
 * links are followed the file must lie in one of those folders, or be a shared blob that a snapshot in a
 * Hugging Face cache links to. */
BD_MUST_USE bd_status bd_locate_data(const char *model, const char *location, char resolved[PATH_MAX],
                                     bd_error *err);
