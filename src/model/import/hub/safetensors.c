#include "model/import/hub/safetensors.h"

#include <argz.h>

#include "base/json/reader.h"
#include "core/ops/copy.h"
#include "model/graph/load_memory.h"
#include "model/import/common/location.h"
#include "model/import/hub/safetensors_header.h"

enum {
    LARGEST_INDEX = 16 << 20,
    MOST_SHARDS = 256,
    WIDENED_AT_ONCE = 64 << 10, /* elements */
};

typedef struct shard {
    bd_model_file file;
    const char *name; /* NULL for a lone file */
    char *header;
} shard;

struct bd_safetensors {
    char *shard_names; /* an argz vector */
    shard *shards;
    size_t shard_count;
    bd_stored_tensors tensors; /* sorted by name */
};

static bool has_suffix(const char *path, const char *suffix)
{
    size_t size = strlen(path);
    return size >= strlen(suffix) && strcasecmp(path + size - strlen(suffix), suffix) == 0;
}

static bool is_index(const char *path)
{
    return has_suffix(path, ".safetensors.index.json");
}

bool bd_is_safetensors(const char *path)
{
    return has_suffix(path, ".safetensors") || is_index(path);
}

static bd_status note_shard(nd_string name, char **names, size_t *size, bd_error *err)
{
    size_t count = 0;
    for (const char *known = NULL; (known = argz_next(*names, *size, known)); count++)
        if (bd_string_is(name, known))
            return BD_OK;
    if (count == MOST_SHARDS)
        return bd_fail(err, BD_TOO_LARGE, "names more than %d shards; save the model in fewer", MOST_SHARDS);
    if (name.size == 0 || name.size > NAME_MAX || memchr(name.bytes, 0, name.size))
        return bd_fail(err, BD_INVALID, "\"%s\" is not the name of a shard", bd_quote(name).text);
    char text[NAME_MAX + 1] = {0};
    memcpy(text, name.bytes, name.size);
    return argz_add(names, size, text) == 0 ? BD_OK : bd_no_memory(err);
}

static bd_status read_index(const char *path, char **names, size_t *size, bd_error *err)
{
    BD_AUTO_FREE char *text = NULL;
    size_t text_size;
    BD_TRY(bd_read_whole_file(path, LARGEST_INDEX, &text, &text_size, err));
    bd_json json = bd_json_open(text, text_size, err);
    unsigned seen = 0;
    for (bd_json_enter(&json, '{', "an object"); bd_json_next(&json, '}');) {
        if (bd_json_key(&json, BD_NAMES("weight_map"), &seen) < 0) {
            bd_json_skip(&json);
            continue;
        }
        for (bd_json_enter(&json, '{', "an object"); bd_json_next(&json, '}');) {
            bd_json_any_key(&json);
            nd_string name = bd_json_string(&json, "the name of a shard");
            BD_JSON_TRY(&json, note_shard(name, names, size, err));
        }
    }
    BD_TRY(bd_json_close(&json));
    return *size ? BD_OK : bd_fail(err, BD_INVALID, "its weight_map names no shard; download it again");
}

bd_status bd_safetensors_list_shards(const char *path, char **names, size_t *size, bd_error *err)
{
    BD_AUTO_FREE char *found = NULL;
    size_t found_size = 0;
    if (is_index(path))
        BD_TRY(read_index(path, &found, &found_size, err));
    *names = BD_TAKE(found);
    *size = found_size;
    return BD_OK;
}

static bd_status name_shard(const shard *s, bd_error *err)
{
    return s->name ? bd_error_prefix(err, "shard \"%s\"", s->name) : err->status;
}

static bd_status open_shard(bd_safetensors *files, const char *path, size_t index, bd_error *err)
{
    shard *s = &files->shards[index];
    char resolved[PATH_MAX];
    bd_status status = s->name ? bd_locate_data(path, s->name, resolved, err) : BD_OK;
    if (status == BD_NOT_FOUND)
        return bd_fail(err, BD_NOT_FOUND, "is missing; download every file that the index names");
    BD_TRY(status);
    BD_TRY(bd_model_file_open(s->name ? resolved : path, &s->file, err));
    size_t first = files->tensors.count;
    BD_TRY(bd_safetensors_read_header(&s->file, &s->header, &files->tensors, err));
    for (size_t i = first; i < files->tensors.count; i++)
        files->tensors.items[i].shard = index;
    return BD_OK;
}

static int compare_names(const void *a, const void *b)
{
    nd_string x = ((const bd_stored_tensor *)a)->name, y = ((const bd_stored_tensor *)b)->name;
    return x.size != y.size ? (x.size > y.size) - (x.size < y.size) : memcmp(x.bytes, y.bytes, x.size);
}

static bd_status sort_names(bd_stored_tensors *tensors, bd_error *err)
{
    if (tensors->count == 0)
        return bd_fail(err, BD_INVALID, "holds no tensors");
    qsort(tensors->items, tensors->count, sizeof *tensors->items, compare_names);
    for (const bd_stored_tensor *t = tensors->items + 1; t < tensors->items + tensors->count; t++)
        if (compare_names(t - 1, t) == 0)
            return bd_fail(err, BD_INVALID, "is inconsistent: \"%s\" is there twice; save the model again",
                           bd_quote(t->name).text);
    return BD_OK;
}

bd_status bd_safetensors_open(const char *path, bd_safetensors **out, bd_error *err)
{
    BD_AUTO(bd_safetensors) files = calloc(1, sizeof *files);
    if (!files)
        return bd_no_memory(err);
    size_t size;
    BD_TRY(bd_safetensors_list_shards(path, &files->shard_names, &size, err));
    size_t count = size ? argz_count(files->shard_names, size) : 1;
    files->shards = calloc(count, sizeof *files->shards);
    if (!files->shards)
        return bd_no_memory(err);
    const char *name = NULL;
    for (size_t i = 0; i < count; i++) {
        name = argz_next(files->shard_names, size, name);
        files->shards[files->shard_count++] = (shard){{-1}, name};
        if (open_shard(files, path, i, err) != BD_OK)
            return name_shard(&files->shards[i], err);
    }
    BD_TRY(sort_names(&files->tensors, err));
    *out = BD_TAKE(files);
    return BD_OK;
}

void bd_safetensors_free(bd_safetensors *files)
{
    if (!files)
        return;
    for (size_t i = 0; i < files->shard_count; i++) {
        bd_model_file_close(&files->shards[i].file);
        free(files->shards[i].header);
    }
    free(files->shards);
    free(files->shard_names);
    free(files->tensors.items);
    free(files);
}

uint64_t bd_safetensors_bytes(const bd_safetensors *files)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < files->shard_count; i++)
        bytes += (uint64_t)files->shards[i].file.info.st_size;
    return bytes;
}

static const bd_stored_tensor *find(const bd_safetensors *files, const char *name)
{
    bd_stored_tensor wanted = {bd_string(name)};
    return bsearch(&wanted, files->tensors.items, files->tensors.count, sizeof wanted, compare_names);
}

const nd_shape *bd_safetensors_shape(const bd_safetensors *files, const char *name)
{
    const bd_stored_tensor *tensor = find(files, name);
    return tensor ? &tensor->shape : NULL;
}

static bd_status check_tensor(const bd_stored_tensor *tensor, const char *name, const nd_shape *expected,
                              bd_error *err)
{
    if (!tensor)
        return bd_fail(err, BD_INVALID,
                       "the weight \"%s\" is missing; use the config.json that was saved with these weights",
                       name);
    if (tensor->dtype != ND_F32 && tensor->dtype != ND_F16 && tensor->dtype != ND_BF16)
        return bd_fail(err, BD_UNSUPPORTED,
                       "the weight \"%s\" is of type %s; save the model as F32, F16 or BF16, unquantised",
                       name, bd_quote(tensor->type_name).text);
    if (!nd_shape_equal(&tensor->shape, expected))
        return bd_fail(err, BD_INVALID,
                       "the weight \"%s\" has the shape %s, but config.json makes it %s; use the config.json "
                       "that was saved with these weights",
                       name, nd_shape_text(&tensor->shape).text, nd_shape_text(expected).text);
    return BD_OK;
}

/* A piece at a time, so that the tensor is never in memory twice. */
static bd_status read_widened(int fd, uint64_t offset, nd_dtype stored, const nd_array *out, bd_error *err)
{
    ND_AUTO piece = {0};
    BD_TRY(nd_empty(stored, ND_SHAPE(WIDENED_AT_ONCE), ND_C, &piece, ND_HOST(err)));
    for (int64_t done = 0; done < nd_count(out); done += WIDENED_AT_ONCE) {
        piece.shape.dims[0] = BD_MIN(nd_count(out) - done, WIDENED_AT_ONCE);
        nd_array wide = nd_borrow((float *)out->data + done, ND_F32, &piece.shape);
        BD_TRY(bd_read_exactly(fd, offset + (uint64_t)done * nd_dtype_size(stored), piece.data,
                               nd_array_bytes(&piece), err));
        BD_TRY(nd_cast(&piece, &wide, ND_HOST(err)));
    }
    return BD_OK;
}

bd_status bd_safetensors_read(const bd_safetensors *files, const char *name, const nd_shape *expected,
                              const bd_tensor_part *part, nd_array *out, bd_error *err)
{
    const bd_stored_tensor *tensor = find(files, name);
    BD_TRY(check_tensor(tensor, name, expected, err));
    nd_shape shape = tensor->shape;
    uint64_t offset = tensor->begin;
    if (part && part->count) {
        offset +=
            (uint64_t)(part->first * nd_shape_span(&shape, 1, shape.rank)) * nd_dtype_size(tensor->dtype);
        shape.dims[0] = part->count;
    }
    nd_dtype dtype = part && part->keeps_type ? tensor->dtype : ND_F32;
    BD_TRY(bd_load_reserve((size_t)nd_shape_count(&shape) * nd_dtype_size(dtype), err));
    ND_AUTO array = {0};
    BD_TRY(nd_empty(dtype, &shape, ND_C, &array, ND_HOST(err)));

    const shard *s = &files->shards[tensor->shard];
    bd_status status = dtype == tensor->dtype
                           ? bd_read_exactly(s->file.fd, offset, array.data, nd_array_bytes(&array), err)
                           : read_widened(s->file.fd, offset, tensor->dtype, &array, err);
    /* A change is also the true cause of any other failure. */
    if (bd_check_unchanged(s->file.fd, &s->file.info, err) != BD_OK || status != BD_OK)
        return name_shard(s, err);
    *out = nd_retain(&array);
    return BD_OK;
}
