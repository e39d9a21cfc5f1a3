/* src/serving/catalog/watch.h: tells, at a cost that does not grow with the number of models, whether a scan
 * would still find the same ones. One thread at a time. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* All zeros has seen nothing, and so is not current. */
typedef struct bd_catalog_watch {
    char *repositories, *empty_folders; /* argz vectors */
    size_t repositories_size, empty_folders_size;
    uint64_t stamp;
    bool is_complete; /* set by the scan that has made it */
    bool is_doubtful; /* it could miss a change */
} bd_catalog_watch;

/* Before the folder is listed. */
void bd_catalog_watch_repository(bd_catalog_watch *watch, const char *folder);

/* For one that holds no model yet. */
void bd_catalog_watch_empty(bd_catalog_watch *watch, const char *folder);

bool bd_catalog_watch_is_current(const bd_catalog_watch *watch);

void bd_catalog_watch_release(bd_catalog_watch *watch);
