/* src/server/codec/profile.h: a profile as the JSON of /v2/profile. */
#pragma once

#include "core/profiler/snapshot.h"
#include "serving/format/bytes.h"

BD_MUST_USE bd_status bd_profile_write(const nd_profile *profile, bd_bytes *out, bd_error *err);

/* *out starts as all zeros, and the caller releases it whatever happens. */
BD_MUST_USE bd_status bd_profile_read(const bd_bytes *json, nd_profile *out, bd_error *err);

/* From one of nd_profiler_mode_names, in any letter case. */
BD_MUST_USE bd_status bd_profile_parse_mode(const char *text, nd_profiler_mode *out, bd_error *err);
