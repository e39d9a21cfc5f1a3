#include "serving/catalog/catalog.h"

#include <dirent.h>
#include <errno.h>
#include <libgen.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/log.h"
#include "fetch/cache.h"
#include "serving/catalog/files.h"

#define SUFFIX ".onnx"

static bool has_entry(const char *folder, const char *name)
{
    return bd_files_stat(folder, name, NULL, NULL) == 0;
}

/* Copies `path`, and the other facts from `found`. */
static bd_status add_source(bd_catalog *catalog, nd_string name, const char *path, bd_source found,
                            bd_error *err)
{
    bd_source *sources = reallocarray(catalog->sources, catalog->count + 1, sizeof *sources);
    if (!sources)
        return bd_no_memory(err);
    catalog->sources = sources;
    found.name = strndup(name.bytes, name.size);
    found.path = strdup(path);
    sources[catalog->count++] = found;
    return found.name && found.path ? BD_OK : bd_no_memory(err);
}

/* Gives the source that was added last its hub id. */
static bd_status identify(bd_catalog *catalog, const char *id, bool is_named_after_id, bd_error *err)
{
    bd_source *source = &catalog->sources[catalog->count - 1];
    source->is_named_after_id = is_named_after_id;
    source->hub_id = strdup(id);
    return source->hub_id ? BD_OK : bd_no_memory(err);
}

static nd_string without_publisher(const char *id)
{
    const char *slash = strchr(id, '/');
    return bd_string(slash ? slash + 1 : id);
}

static bd_status add_address(bd_catalog *catalog, const char *address, const char *name, bd_error *err)
{
    BD_AUTO_FREE bd_hf_copy *copy = malloc(sizeof *copy);
    if (!copy)
        return bd_no_memory(err);
    BD_TRY(bd_hf_address_parse(address, &copy->address, err));
    bd_hf_copy_find(copy);
    const char *id = copy->address.id,
               *path = copy->state == BD_COPY_MISSING ? copy->address.text : copy->folder;
    BD_TRY(add_source(catalog, name ? bd_string(name) : without_publisher(id), path,
                      (bd_source){.is_named = true, .is_folder = true}, err));
    catalog->sources[catalog->count - 1].copy = BD_TAKE(copy);
    return identify(catalog, id, !name, err);
}

static nd_string stem(const char *file_name)
{
    size_t size = strlen(file_name), suffix = strlen(SUFFIX);
    bool has_suffix = size > suffix && strcasecmp(file_name + size - suffix, SUFFIX) == 0;
    return (nd_string){file_name, has_suffix ? size - suffix : size};
}

/* NAME.onnx may be a folder that stands for the file. One laid out for Triton keeps its whole name. */
static nd_string folder_name(const char *folder, const char *name)
{
    if (stem(name).size == strlen(name) || has_entry(folder, BD_CONFIG_FILE))
        return bd_string(name);
    BD_AUTO_VERSION_FILES files = {0};
    bool has_versions = bd_files_find_model(folder, &files) == 0 && files.are_numbered;
    return has_versions ? bd_string(name) : stem(name);
}

static bd_status add_folder(bd_catalog *catalog, const char *folder, nd_string name, bool is_named,
                            bd_error *err)
{
    int error = bd_files_check_model(folder);
    if (error != ENOENT) {
        BD_TRY(add_source(catalog, name, folder,
                          (bd_source){.error = error, .is_named = is_named, .is_folder = true}, err));
        char id[BD_HF_ID_SIZE];
        return bd_hf_snapshot_id(folder, id) && strchr(id, '/') ? identify(catalog, id, false, err) : BD_OK;
    }
    const char *lack = bd_files_describe_lack(folder);
    if (is_named)
        return bd_fail(err, BD_NOT_FOUND, "%s: %s", folder, lack);
    catalog->skipped_count++;
    bd_catalog_watch_empty(&catalog->watch, folder);
    if (!catalog->is_quiet)
        bd_log(BD_LOG_WARNING, "%s: skipped, as %s", folder, lack);
    return BD_OK;
}

static bd_status add_repository_entry(bd_catalog *catalog, const char *repository, const char *name,
                                      bd_error *err)
{
    char path[PATH_MAX];
    struct stat status = {0};
    if (name[0] == '.' || strcmp(name, "lost+found") == 0)
        return BD_OK;
    int error = bd_files_stat(repository, name, path, &status);
    if (S_ISDIR(status.st_mode))
        return add_folder(catalog, path, folder_name(path, name), false, err);
    /* A link that leads nowhere may have been a model, so it is reported as one. */
    bool is_model = error || stem(name).size < strlen(name);
    return is_model ? add_source(catalog, stem(name), path, (bd_source){.error = error}, err) : BD_OK;
}

static bd_status add_repository(bd_catalog *catalog, const char *folder, bd_error *err)
{
    bd_catalog_watch_repository(&catalog->watch, folder);
    DIR *entries = opendir(folder);
    if (!entries)
        return bd_fail(err, BD_NOT_FOUND, "%s: %s", folder, strerror(errno));
    catalog->has_repository = true;
    bd_status status = BD_OK;
    for (const struct dirent *entry; status == BD_OK && (entry = readdir(entries));)
        status = add_repository_entry(catalog, folder, entry->d_name, err);
    closedir(entries);
    return status;
}

/* Exports such as encoder.onnx and decoder.onnx often lie beside their checkpoint. */
static bool has_named_exports(const char *folder)
{
    bool found = false;
    DIR *entries = opendir(folder);
    for (const struct dirent *entry; entries && !found && (entry = readdir(entries));)
        found = entry->d_name[0] != '.' && stem(entry->d_name).size < strlen(entry->d_name) &&
                strcmp(entry->d_name, BD_MODEL_FILE) != 0;
    if (entries)
        closedir(entries);
    return found;
}

/* A text model's folder, or a repository's entry named by itself: versions, and no other folder. */
static bool is_one_model(const char *folder)
{
    BD_AUTO_VERSION_FILES files = {0};
    if (has_entry(folder, BD_CONFIG_FILE) || (bd_files_hold_checkpoint(folder) && !has_named_exports(folder)))
        return true;
    if (bd_files_find_model(folder, &files) != 0 || !files.are_numbered)
        return has_entry(folder, "tokenizer.json");

    bool has_other = false;
    DIR *entries = opendir(folder);
    for (const struct dirent *entry; entries && !has_other && (entry = readdir(entries));) {
        char path[PATH_MAX];
        if (entry->d_name[0] == '.' || strspn(entry->d_name, "0123456789") == strlen(entry->d_name) ||
            bd_files_stat(folder, entry->d_name, path, NULL) != 0)
            continue;
        has_other = bd_files_check_model(path) == 0 || stem(entry->d_name).size < strlen(entry->d_name);
    }
    if (entries)
        closedir(entries);
    return !has_other;
}

/* A snapshot in the hub's cache is called after its model, but a link to one keeps its own name. */
static bd_status add_lone_folder(bd_catalog *catalog, const char *folder, const char *own_name, bd_error *err)
{
    char id[BD_HF_ID_SIZE];
    bool is_snapshot = bd_hf_is_hash(own_name) && bd_hf_snapshot_id(folder, id);
    BD_TRY(add_folder(catalog, folder, is_snapshot ? without_publisher(id) : folder_name(folder, own_name),
                      true, err));
    catalog->sources[catalog->count - 1].is_named_after_id = is_snapshot;
    return BD_OK;
}

/* Other programs take a model's id or its page where batchd takes hf://. */
static bd_status fail_to_find(const char *path, int error, bd_error *err)
{
    static const char site[] = "https://huggingface.co/";
    const char *page = strstr(path, site), *id = page ? page + strlen(site) : path;
    BD_AUTO_FREE char *first = strndup(id, strcspn(id, "/"));
    bool may_be_id =
        first && bd_hf_is_id(bd_string(id)) && stem(id).size == strlen(id) && !has_entry(".", first);
    return bd_fail(err, BD_NOT_FOUND, "%s: %s%s%s", path, strerror(error),
                   may_be_id ? "; for a model of the Hugging Face hub, write hf://" : "",
                   may_be_id ? id : "");
}

bd_status bd_catalog_add(bd_catalog *catalog, const char *path, const char *name, bd_error *err)
{
    if (bd_hf_is_address(path))
        return add_address(catalog, path, name, err);
    char trimmed[PATH_MAX];
    struct stat status;
    if (stat(path, &status) != 0)
        return fail_to_find(path, errno, err);
    snprintf(trimmed, sizeof trimmed, "%s", path);
    for (size_t size = strlen(trimmed); size > 1 && trimmed[size - 1] == '/';)
        trimmed[--size] = '\0';

    char real[PATH_MAX];
    const char *own_name = basename(trimmed);
    if (strspn(own_name, ".") == strlen(own_name) && realpath(path, real))
        own_name = basename(real);
    if (!S_ISDIR(status.st_mode))
        return add_source(catalog, name ? bd_string(name) : stem(own_name), trimmed,
                          (bd_source){.is_named = true}, err);
    if (name)
        return add_folder(catalog, trimmed, bd_string(name), true, err);
    if (is_one_model(trimmed))
        return add_lone_folder(catalog, trimmed, own_name, err);
    size_t count = catalog->count;
    BD_TRY(add_repository(catalog, trimmed, err));
    if (catalog->count == count)
        catalog->empty_repository = path;
    return BD_OK;
}

bd_status bd_catalog_add_again(bd_catalog *catalog, const char *path, const char *name, bool is_named,
                               bd_error *err)
{
    if (is_named && bd_hf_is_address(path))
        return add_address(catalog, path, name, err);
    struct stat status = {0};
    bd_source found = {.error = stat(path, &status) == 0 ? 0 : errno, .is_named = is_named};
    found.is_folder = S_ISDIR(status.st_mode);
    if (found.is_folder && bd_files_check_model(path) != ENOENT)
        return add_folder(catalog, path, bd_string(name), is_named, err);
    catalog->skipped_count += found.is_folder || found.error == ENOENT;
    return add_source(catalog, bd_string(name), path, found, err);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const bd_source *)a)->name, ((const bd_source *)b)->name);
}

const bd_source *bd_catalog_find(const bd_catalog *catalog, const char *name)
{
    bd_source wanted = {.name = (char *)name};
    return catalog->count ? bsearch(&wanted, catalog->sources, catalog->count, sizeof wanted, compare_names)
                          : NULL;
}

static bool is_same_file(const char *a, const char *b)
{
    struct stat first, second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

static bool is_same_model(const bd_source *a, const bd_source *b)
{
    return a->copy || b->copy ? strcmp(bd_source_origin(a), bd_source_origin(b)) == 0
                              : is_same_file(a->path, b->path);
}

static void release_source(bd_source *source)
{
    free(source->name);
    free(source->path);
    free(source->hub_id);
    free(source->copy);
}

/* NULL unless it is named after one. */
static const char *naming_id(const bd_source *source)
{
    return source->is_named_after_id ? source->hub_id : NULL;
}

/* For sources of one name. Neither keeps it, so that no client can reach the wrong publisher's model. */
static bd_status add_publishers(bd_source *sources, size_t count, bd_error *err)
{
    const char *first = NULL;
    bool differ = false;
    for (const bd_source *source = sources; source < sources + count; source++) {
        const char *id = naming_id(source);
        differ |= first && id && strcmp(first, id) != 0;
        first = first ? first : id;
    }
    for (bd_source *source = sources; differ && source < sources + count; source++) {
        const char *id = naming_id(source);
        char *name;
        if (!id)
            continue;
        if (asprintf(&name, "%.*s--%s", (int)strcspn(id, "/"), id, source->name) < 0)
            return bd_no_memory(err);
        free(source->name);
        source->name = name;
    }
    return BD_OK;
}

static bd_status sort_sources(bd_catalog *catalog, bd_error *err)
{
    qsort(catalog->sources, catalog->count, sizeof *catalog->sources, compare_names);
    for (size_t first = 0, end = 0; first < catalog->count; first = end) {
        while (end < catalog->count && compare_names(&catalog->sources[first], &catalog->sources[end]) == 0)
            end++;
        BD_TRY(add_publishers(catalog->sources + first, end - first, err));
    }
    qsort(catalog->sources, catalog->count, sizeof *catalog->sources, compare_names);
    return BD_OK;
}

static bd_status merge_repeats(bd_catalog *catalog, bd_error *err)
{
    for (size_t i = catalog->count - 1; i > 0; i--) {
        bd_source *kept = &catalog->sources[i - 1], *repeat = kept + 1;
        if (compare_names(kept, repeat) != 0)
            continue;
        if (!is_same_model(kept, repeat))
            return bd_fail(
                err, BD_INVALID,
                "two models are named \"%s\": %s and %s; rename one, or give it a [model NAME] section",
                kept->name, bd_source_origin(kept), bd_source_origin(repeat));
        kept->is_named |= repeat->is_named;
        release_source(repeat);
        memmove(repeat, repeat + 1, (--catalog->count - i) * sizeof *repeat);
    }
    return BD_OK;
}

/* A repository may gain the model later. Without one, such a section can only be a mistake. */
static bd_status check_section(const bd_catalog *catalog, const bd_model_section *section, bd_error *err)
{
    if (bd_catalog_find(catalog, section->name))
        return BD_OK;
    bd_error_set(err, BD_INVALID, "[model %s] has no path, and there is no model of that name",
                 section->name);
    if (!catalog->has_repository)
        return BD_INVALID;
    if (!catalog->is_quiet)
        bd_log(BD_LOG_WARNING, "%s", err->message);
    return BD_OK;
}

bd_status bd_catalog_scan(bd_catalog *catalog, const bd_config *config, bd_error *err)
{
    const bd_text_list *paths = &config->settings[BD_KEY_MODELS].texts;
    for (size_t i = 0; i < paths->count; i++)
        if (bd_catalog_add(catalog, paths->items[i], NULL, err) != BD_OK)
            return bd_config_locate(config, config->settings, BD_KEY_MODELS, i, err);
    for (size_t i = 0; i < config->model_count; i++) {
        const bd_text_list *path = &config->models[i].settings[BD_KEY_PATH].texts;
        if (path->count && bd_catalog_add(catalog, path->items[0], config->models[i].name, err) != BD_OK) {
            bd_error_prefix(err, "model \"%s\"", config->models[i].name);
            return bd_config_locate(config, config->models[i].settings, BD_KEY_PATH, 0, err);
        }
    }
    if (catalog->count) {
        BD_TRY(sort_sources(catalog, err));
        BD_TRY(merge_repeats(catalog, err));
    }
    for (size_t i = 0; i < config->model_count; i++)
        BD_TRY(check_section(catalog, &config->models[i], err));
    catalog->watch.is_complete = true;
    return BD_OK;
}

void bd_catalog_release(bd_catalog *catalog)
{
    for (size_t i = 0; i < catalog->count; i++)
        release_source(&catalog->sources[i]);
    free(catalog->sources);
    bd_catalog_watch_release(&catalog->watch);
    *catalog = (bd_catalog){0};
}
