/* src/serving/catalog/catalog.h: finds the models that a config names, without loading any. */
#pragma once

#include "config/config.h"
#include "fetch/copy.h"
#include "serving/catalog/watch.h"

typedef struct bd_source {
    char *name, *path;
    char *hub_id;     /* ORG/NAME, for hf:// or a snapshot in the hub's cache; else NULL */
    bd_hf_copy *copy; /* for hf://, else NULL. While that is missing, `path` is its address */
    int error;        /* the errno that kept its folder from being read, else 0 */
    bool is_named;    /* given by itself, and not found in a repository */
    bool is_folder;
    bool is_named_after_id;
} bd_source;

/* Its path, or the address of a model of the hub. */
static inline const char *bd_source_origin(const bd_source *source)
{
    return source->copy ? source->copy->address.text : source->path;
}

/* All zeros is empty. */
typedef struct bd_catalog {
    bd_source *sources;
    size_t count;
    size_t skipped_count;         /* of folders in a repository that hold no model */
    const char *empty_repository; /* the path of one with no model, borrowed; or NULL */
    bd_catalog_watch watch;
    bool has_repository;
    bool is_quiet; /* set it to keep a repeated scan from repeating its warnings */
} bd_catalog;

/* Adds a MODEL: a file, one model's folder, a repository, or an hf:// address, for which it only looks into
 * the cache. `name` renames a lone model, or is NULL. */
BD_MUST_USE bd_status bd_catalog_add(bd_catalog *catalog, const char *path, const char *name, bd_error *err);

/* Adds one source, for a model that a scan once found at `path`, as it is now. If it is no longer there it
 * also counts as skipped, and loading it says why. */
BD_MUST_USE bd_status bd_catalog_add_again(bd_catalog *catalog, const char *path, const char *name,
                                           bool is_named, bd_error *err);

/* Adds `models` and each [model NAME] with a path, and sorts by name. Two models of one name fail, unless
 * both are named after hub ids that differ: each then becomes ORG--NAME. */
BD_MUST_USE bd_status bd_catalog_scan(bd_catalog *catalog, const bd_config *config, bd_error *err);

/* In a catalog that has been scanned. NULL if there is none. */
const bd_source *bd_catalog_find(const bd_catalog *catalog, const char *name);

void bd_catalog_release(bd_catalog *catalog);

#define BD_AUTO_CATALOG __attribute__((cleanup(bd_catalog_release))) bd_catalog
