#include "serving/catalog/data_watch.h"

#include <argz.h>
#include <stdlib.h>

#include "model/import/common/location.h"
#include "model/import/hub/hub.h"
#include "model/import/hub/safetensors.h"
#include "model/import/import.h"

typedef struct bd_data_names {
    uint64_t model_stamp; /* of the file that they were read from; 0 if it could not be */
    char *locations;      /* an argz vector */
    size_t size;
    uint64_t bytes; /* of those files and the model's own */
} bd_data_names;

/* A file that cannot be read names nothing, and loading it says why. */
static bd_status find_names(bd_data_watch *known, const char *path, bd_data_names *out, bd_error *err)
{
    uint64_t stamp = bd_files_stamp_path(path);
    for (size_t i = 0; stamp && i < known->count; i++) {
        if (known->items[i].model_stamp == stamp) {
            *out = known->items[i];
            known->items[i] = (bd_data_names){0};
            return BD_OK;
        }
    }
    bd_error failure;
    bd_status status = bd_import_list_data_files(path, &out->locations, &out->size, &failure);
    out->model_stamp = status == BD_OK ? stamp : 0;
    return status == BD_NO_MEMORY ? bd_no_memory(err) : BD_OK;
}

static uint64_t file_size(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 ? (uint64_t)status.st_size : 0;
}

static uint64_t stamp_data(const char *path, bd_data_names *names)
{
    names->bytes = file_size(path);
    uint64_t stamp = 0;
    char resolved[PATH_MAX];
    bd_error ignored;
    for (const char *location = NULL; (location = argz_next(names->locations, names->size, location));) {
        if (bd_locate_data(path, location, resolved, &ignored) != BD_OK)
            continue;
        stamp += bd_files_stamp_path(resolved);
        names->bytes += file_size(resolved);
    }
    if (bd_is_safetensors(path)) {
        bd_hub_config_path(path, resolved);
        stamp += bd_files_stamp_path(resolved);
    }
    return stamp;
}

bd_status bd_data_watch_stamp(bd_data_watch *watch, bd_version_files *versions, uint64_t *sum, bd_error *err)
{
    bd_data_names *items = calloc(versions->count + 1, sizeof *items);
    if (!items)
        return bd_no_memory(err);
    __attribute__((cleanup(bd_data_watch_release))) bd_data_watch known = *watch;
    *watch = (bd_data_watch){items, versions->count};
    *sum = 0;
    for (size_t i = 0; i < versions->count; i++) {
        bd_version_file *file = &versions->items[i];
        BD_TRY(find_names(&known, file->path, &items[i], err));
        uint64_t stamp = stamp_data(file->path, &items[i]);
        file->stamp += stamp;
        *sum += stamp;
    }
    return BD_OK;
}

uint64_t bd_data_watch_bytes(const bd_data_watch *watch)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < watch->count; i++)
        bytes += watch->items[i].bytes;
    return bytes;
}

void bd_data_watch_release(bd_data_watch *watch)
{
    for (size_t i = 0; i < watch->count; i++)
        free(watch->items[i].locations);
    free(watch->items);
    *watch = (bd_data_watch){0};
}
