/* src/serving/catalog/catalog.h: finds the models that a config names, without loading any. */
#pragma once

#include "config/config.h"

typedef struct bd_source {
    char *name, *path;
    int error;     /* the errno that kept its folder from being read, else 0 */
    bool is_named; /* given by itself, and not found in a repository */
    bool is_folder;
} bd_source;

/* All zeros is empty. */
typedef struct bd_catalog {
    bd_source *sources;
    size_t count;
    size_t skipped_count;         /* of folders in a repository that hold no model */
    const char *empty_repository; /* the path of one with no model, borrowed; or NULL */
    bool has_repository;
    bool is_quiet; /* set it to keep a repeated scan from repeating its warnings */
} bd_catalog;

/* Adds a MODEL: a file, one model's folder, or a repository. `name` renames a lone model, or is NULL. */
BD_MUST_USE bd_status bd_catalog_add(bd_catalog *catalog, const char *path, const char *name, bd_error *err);

/* Adds `models` and each [model NAME] with a path, and sorts by name. Two models of one name fail. */
BD_MUST_USE bd_status bd_catalog_scan(bd_catalog *catalog, const bd_config *config, bd_error *err);

/* In a catalog that has been scanned. NULL if there is none. */
const bd_source *bd_catalog_find(const bd_catalog *catalog, const char *name);

void bd_catalog_release(bd_catalog *catalog);

#define BD_AUTO_CATALOG __attribute__((cleanup(bd_catalog_release))) bd_catalog
