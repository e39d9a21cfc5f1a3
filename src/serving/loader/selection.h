/* src/serving/loader/selection.h: which models a config asks for. Any thread. */
#pragma once

#include "serving/catalog/catalog.h"

/* Scans as bd_catalog_scan does, and checks that the models to load at the start exist. */
BD_MUST_USE bd_status bd_selection_scan(bd_catalog *catalog, const bd_config *config, bd_error *err);

static inline bool bd_selection_is_explicit(const bd_config *config)
{
    return bd_config_number(config, BD_KEY_MODEL_CONTROL) == BD_CONTROL_EXPLICIT;
}

static inline bool bd_selection_is_on_demand(const bd_config *config)
{
    return bd_config_number(config, BD_KEY_MODEL_CONTROL) == BD_CONTROL_ON_DEMAND;
}

/* Whether the model of this name waits for a request before it loads. */
bool bd_selection_defers(const bd_config *config, const char *name);

/* Whether a repository's model of this name serves with no load call for it. */
bool bd_selection_includes(const bd_config *config, const char *name);

/* Whether the key `models` covers the path at which a model was found, even if it is gone. */
bool bd_selection_reaches(const bd_config *config, const char *name, const char *path);
