/* src/serving/loader/kinds.h: loads a version, with every kind of servable that its files describe. Safe from
 * any thread. */
#pragma once

#include "serving/servable/servable.h"

/* On BD_OK the caller owns one reference. */
BD_MUST_USE bd_status bd_version_load(const bd_load_options *options, bd_version **out, bd_error *err);

/* Whether its files suggest a text model. One that has yet to be downloaded is taken for one. */
bool bd_kinds_suggest_text(const bd_source *source);

/* The sum of their `stamp`s. */
uint64_t bd_kinds_stamp(const char *folder, bool has_versions);
