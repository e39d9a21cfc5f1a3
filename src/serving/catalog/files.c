#include "serving/catalog/files.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <xxhash.h>

#include "model/import/common/file.h"
#include "model/import/hub/safetensors.h"

enum {
    STAMPED_DEPTH = 3, /* of folders; it also ends a loop of links */
};

int bd_files_stat(const char *folder, const char *name, char *path, struct stat *status)
{
    char own[PATH_MAX];
    path = path ? path : own;
    if (snprintf(path, PATH_MAX, "%s/%s", folder, name) >= PATH_MAX)
        return ENAMETOOLONG;
    return stat(path, status ? status : &(struct stat){0}) == 0 ? 0 : errno == ENOTDIR ? ENOENT : errno;
}

int bd_files_add_version(bd_version_files *files, const char *number, const char *path)
{
    bd_version_file *items = reallocarray(files->items, files->count + 1, sizeof *items);
    if (!items)
        return ENOMEM;
    files->items = items;
    bd_version_file *file = &items[files->count++];
    *file = (bd_version_file){.path = strdup(path)};
    memcpy(file->number, number, strnlen(number, BD_NUMBER_SIZE - 1));
    return file->path ? 0 : ENOMEM;
}

/* `filename` may be a folder that holds model.onnx and its weights, or empty for the version's own. A file
 * that cannot be reached is listed too, so that loading it reports why. */
static int add_if_there(bd_version_files *files, const char *number, const char *folder, const char *inner,
                        const char *filename)
{
    char parent[PATH_MAX], path[PATH_MAX];
    struct stat status = {0};
    snprintf(parent, sizeof parent, "%s%s%s", folder, *inner ? "/" : "", inner);
    int error = bd_files_stat(parent, filename, path, &status);
    if (!*filename)
        return error == ENOENT ? 0 : bd_files_add_version(files, number, parent);
    if (S_ISDIR(status.st_mode))
        error = bd_files_stat(memcpy(parent, path, sizeof path), BD_MODEL_FILE, path, &status);
    return error == ENOENT ? 0 : bd_files_add_version(files, number, path);
}

static int add_first_there(bd_version_files *files, const char *number, const char *folder, const char *inner,
                           const char *const *filenames)
{
    int error = 0;
    for (size_t count = files->count; *filenames && !error && files->count == count; filenames++)
        error = add_if_there(files, number, folder, inner, *filenames);
    return error;
}

/* As in Triton, 0 is one and 01 is not. */
static bool is_version(const char *name)
{
    size_t size = strlen(name);
    return size < BD_NUMBER_SIZE && (name[0] != '0' || size == 1) && strspn(name, "0123456789") == size;
}

static int compare_versions(const void *a, const void *b)
{
    return strverscmp(((const bd_version_file *)b)->number, ((const bd_version_file *)a)->number);
}

static int find_versions(const char *folder, const char *const *filenames, bd_version_files *out)
{
    DIR *entries = opendir(folder);
    if (!entries)
        return errno == ENOTDIR ? ENOENT : errno;
    int error = 0;
    for (const struct dirent *entry; !error && (entry = readdir(entries));)
        if (is_version(entry->d_name))
            error = add_first_there(out, entry->d_name, folder, entry->d_name, filenames);
    closedir(entries);

    out->are_numbered = out->count > 0;
    if (out->are_numbered)
        qsort(out->items, out->count, sizeof *out->items, compare_versions);
    if (!error && !out->count)
        error = add_first_there(out, "1", folder, "", filenames);
    return error || out->count ? error : ENOENT;
}

int bd_files_find_versions(const char *folder, const char *filename, bd_version_files *out)
{
    int error = find_versions(folder, BD_NAMES(filename), out);
    if (error == ENOENT)
        error = add_if_there(out, "1", folder, "onnx", filename);
    return error || out->count ? error : ENOENT;
}

int bd_files_find_version_folders(const char *folder, bd_version_files *out)
{
    return find_versions(folder, BD_NAMES(""), out);
}

int bd_files_find_model(const char *folder, bd_version_files *out)
{
    return find_versions(folder,
                         BD_NAMES(BD_MODEL_FILE, "onnx/" BD_MODEL_FILE, BD_SAFETENSORS_FILE,
                                  BD_SAFETENSORS_INDEX, "0_Transformer/" BD_SAFETENSORS_FILE),
                         out);
}

int bd_files_check_model(const char *folder)
{
    BD_AUTO_VERSION_FILES files = {0};
    return bd_files_stat(folder, BD_CONFIG_FILE, NULL, NULL) == 0 ? 0 : bd_files_find_model(folder, &files);
}

static bool has_pickle(const char *folder)
{
    BD_AUTO_VERSION_FILES files = {0};
    return find_versions(folder, BD_NAMES("pytorch_model.bin", "pytorch_model.bin.index.json"), &files) == 0;
}

static bool has_any(const char *folder, const char *const *names)
{
    while (*names && bd_files_stat(folder, *names, NULL, NULL) != 0)
        names++;
    return *names != NULL;
}

bool bd_files_hold_checkpoint(const char *folder)
{
    BD_AUTO_VERSION_FILES files = {0};
    if (bd_files_find_model(folder, &files) != 0)
        return has_any(folder, BD_NAMES("modules.json")) ||
               (has_pickle(folder) && has_any(folder, BD_NAMES("config.json")));
    if (files.are_numbered) /* the folder may be a repository with a model of that name */
        return false;
    bool is_text =
        bd_is_safetensors(files.items[0].path) || has_any(folder, BD_NAMES("vocab.txt", "vocab.json"));
    return has_any(folder, BD_NAMES("modules.json", "tokenizer_config.json")) ||
           (is_text && has_any(folder, BD_NAMES("config.json")));
}

const char *bd_files_describe_lack(const char *folder)
{
    if (has_pickle(folder))
        return "its only weights are pickled (pytorch_model.bin), which batchd does not read, as a pickle "
               "can run code; convert them to model.safetensors with transformers' save_pretrained";
    if (bd_files_stat(folder, "tokenizer.json", NULL, NULL) == 0)
        return "it has a tokenizer, but no model.safetensors, " BD_SAFETENSORS_INDEX
               ", model.onnx or onnx/model.onnx; download the weights too";
    return "it holds neither model.onnx nor VERSION/model.onnx, and no model.safetensors either";
}

void bd_version_files_release(bd_version_files *files)
{
    for (size_t i = 0; i < files->count; i++)
        free(files->items[i].path);
    free(files->items);
    *files = (bd_version_files){0};
}

uint64_t bd_string_stamp(nd_string text)
{
    return XXH64(text.bytes, text.size, 0);
}

/* A sum, so that the order of entries does not matter. NOLINTNEXTLINE(misc-no-recursion) */
static uint64_t stamp_below(const char *folder, const char *name, int depth)
{
    char path[PATH_MAX];
    struct stat status;
    if (bd_files_stat(folder, name, path, &status) != 0)
        return 0;
    if (!S_ISDIR(status.st_mode)) {
        int64_t facts[] = {(int64_t)status.st_ino, status.st_size,        status.st_mtim.tv_sec,
                           status.st_mtim.tv_nsec, status.st_ctim.tv_sec, status.st_ctim.tv_nsec};
        return XXH64(facts, sizeof facts, bd_string_stamp(bd_string(name)));
    }
    uint64_t stamp = 0;
    DIR *entries = depth < STAMPED_DEPTH ? opendir(path) : NULL;
    for (const struct dirent *entry; entries && (entry = readdir(entries));)
        if (entry->d_name[0] != '.')
            stamp += stamp_below(path, entry->d_name, depth + 1);
    if (entries)
        closedir(entries);
    return stamp;
}

uint64_t bd_files_stamp(const char *folder, const char *name)
{
    return stamp_below(folder, name, 0);
}

uint64_t bd_files_stamp_path(const char *path)
{
    return bd_files_stamp(*path == '/' ? "" : ".", path);
}

bd_status bd_files_read(const char *folder, const char *name, size_t limit, bd_bytes *out, bd_error *err)
{
    char path[PATH_MAX];
    struct stat status;
    int error = bd_files_stat(folder, name, path, &status);
    if (error)
        return bd_fail(err, BD_INVALID, "%s: %s", path, strerror(error));
    if (!S_ISREG(status.st_mode))
        return bd_fail(err, BD_INVALID, "%s: expected a regular file", path);
    size_t size = (size_t)status.st_size;
    if (size > limit)
        return bd_fail(err, BD_TOO_LARGE, "%s: the file may have %zu bytes", path, limit);
    if (!bd_bytes_room(out, size))
        return bd_no_memory(err);
    FILE *file = fopen(path, "rbe");
    if (!file)
        return bd_fail(err, BD_INVALID, "%s: %s", path, strerror(errno));
    out->size = fread(out->data, 1, size, file);
    fclose(file);
    if (out->size != size)
        return bd_fail(err, BD_INVALID, "%s: cannot read it to its end", path);
    if (bd_refuse_lfs_pointer((nd_string){out->data, size}, err) != BD_OK)
        return bd_error_prefix(err, "%s", path);
    return BD_OK;
}

bd_status bd_files_read_text(const char *folder, const char *name, size_t limit, bd_bytes *out, bd_error *err)
{
    static const char mark[] = {'\xEF', '\xBB', '\xBF'};
    BD_TRY(bd_files_read(folder, name, limit, out, err));
    if (out->size >= sizeof mark && memcmp(out->data, mark, sizeof mark) == 0) {
        out->size -= sizeof mark;
        memmove(out->data, out->data + sizeof mark, out->size);
    }
    if (memchr(out->data, 0, out->size))
        return bd_fail(err, BD_INVALID, "%s/%s: it holds zero bytes, as UTF-16 does; save it as UTF-8",
                       folder, name);
    return BD_OK;
}
