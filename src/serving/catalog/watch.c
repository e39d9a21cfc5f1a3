#include "serving/catalog/watch.h"

#include <argz.h>
#include <stdlib.h>
#include <time.h>

#include "serving/catalog/files.h"

enum {
    COARSEST_TICK_S =
        2 /* of a file system's clock: a second change within it leaves a folder's times alone */
};

/* Changes when an entry is added, removed or renamed. */
static uint64_t stamp_listing(const char *folder, bool *is_recent)
{
    struct stat status = {0};
    *is_recent |= stat(folder, &status) != 0 || labs(time(NULL) - status.st_ctime) <= COARSEST_TICK_S;
    int64_t facts[] = {(int64_t)status.st_ino, status.st_mtim.tv_sec, status.st_mtim.tv_nsec,
                       status.st_ctim.tv_sec, status.st_ctim.tv_nsec};
    return bd_string_stamp((nd_string){(const char *)facts, sizeof facts});
}

void bd_catalog_watch_repository(bd_catalog_watch *watch, const char *folder)
{
    watch->stamp += stamp_listing(folder, &watch->is_doubtful);
    watch->is_doubtful |= argz_add(&watch->repositories, &watch->repositories_size, folder) != 0;
}

void bd_catalog_watch_empty(bd_catalog_watch *watch, const char *folder)
{
    watch->is_doubtful |= argz_add(&watch->empty_folders, &watch->empty_folders_size, folder) != 0;
}

bool bd_catalog_watch_is_current(const bd_catalog_watch *watch)
{
    if (!watch->is_complete || watch->is_doubtful)
        return false;
    uint64_t stamp = 0;
    for (const char *folder = NULL;
         (folder = argz_next(watch->repositories, watch->repositories_size, folder));)
        stamp += stamp_listing(folder, &(bool){false});
    for (const char *folder = NULL;
         (folder = argz_next(watch->empty_folders, watch->empty_folders_size, folder));)
        if (bd_files_check_model(folder) != ENOENT)
            return false;
    return stamp == watch->stamp;
}

void bd_catalog_watch_release(bd_catalog_watch *watch)
{
    free(watch->repositories);
    free(watch->empty_folders);
    *watch = (bd_catalog_watch){0};
}
