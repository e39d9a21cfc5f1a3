/* A file is 8 bytes that give the header's size, the header, and the tensors' bytes back to back. */
#include "model/import/hub/safetensors_header.h"

#include <inttypes.h>

#include "base/json/reader.h"
#include "model/graph/load_memory.h"

#define FETCH_AGAIN "; download or copy it again"

enum {
    LARGEST_HEADER = 16 << 20,
    FIRST_CAPACITY = 256,
};

static nd_dtype dtype_named(nd_string name)
{
    static const char *const names[ND_DTYPE_COUNT] = {
        [ND_BOOL] = "BOOL", [ND_U8] = "U8",     [ND_U16] = "U16", [ND_U32] = "U32", [ND_U64] = "U64",
        [ND_I8] = "I8",     [ND_I16] = "I16",   [ND_I32] = "I32", [ND_I64] = "I64", [ND_F16] = "F16",
        [ND_F32] = "F32",   [ND_BF16] = "BF16", [ND_F64] = "F64",
    };
    nd_dtype dtype = 0;
    while (dtype < ND_DTYPE_COUNT && !(names[dtype] && bd_string_is(name, names[dtype])))
        dtype++;
    return dtype;
}

/* Returns how many there were. */
static int read_sizes(bd_json *json, int64_t *out, int most)
{
    int count = 0;
    for (bd_json_enter(json, '[', "a list of sizes"); bd_json_next(json, ']');) {
        bool is_negative;
        uint64_t size;
        if (count == most)
            bd_json_fail(json, BD_INVALID, "a list has more than %d sizes", most);
        else if (!bd_json_integer(json, &is_negative, &size) || is_negative || size > INT64_MAX)
            bd_json_expected(json, "a size");
        else
            out[count++] = (int64_t)size;
    }
    return count;
}

static void read_tensor(bd_json *json, uint64_t data_begin, bd_stored_tensor *tensor)
{
    enum {
        DTYPE,
        SHAPE,
        OFFSETS,
        KEY_COUNT
    };
    int64_t offsets[2] = {0};
    int offset_count = 0;
    unsigned seen = 0;
    for (bd_json_enter(json, '{', "a tensor's description"); bd_json_next(json, '}');) {
        int key = bd_json_key(json, BD_NAMES("dtype", "shape", "data_offsets"), &seen);
        if (key == DTYPE)
            tensor->type_name = bd_json_string(json, "a type");
        else if (key == SHAPE)
            tensor->shape.rank = read_sizes(json, tensor->shape.dims, ND_MAX_RANK);
        else if (key == OFFSETS)
            offset_count = read_sizes(json, offsets, BD_COUNT(offsets));
        else
            bd_json_skip(json);
    }
    if (seen != (1U << KEY_COUNT) - 1 || offset_count != BD_COUNT(offsets) || offsets[0] > offsets[1])
        bd_json_fail(json, BD_INVALID, "\"%s\" needs a dtype, a shape and two rising data_offsets",
                     bd_quote(tensor->name).text);
    tensor->dtype = dtype_named(tensor->type_name);
    tensor->begin = data_begin + (uint64_t)offsets[0];
    tensor->end = data_begin + (uint64_t)offsets[1];
}

static bd_status append(bd_stored_tensors *tensors, const bd_stored_tensor *tensor, bd_error *err)
{
    if (tensors->count == tensors->capacity) {
        size_t capacity = BD_MAX(2 * tensors->capacity, FIRST_CAPACITY);
        BD_TRY(bd_load_reserve(capacity * sizeof *tensor, err));
        bd_stored_tensor *items = reallocarray(tensors->items, capacity, sizeof *tensor);
        if (!items)
            return bd_no_memory(err);
        *tensors = (bd_stored_tensors){items, tensors->count, capacity};
    }
    tensors->items[tensors->count++] = *tensor;
    return BD_OK;
}

static bd_status parse(char *text, size_t size, bd_stored_tensors *tensors, bd_error *err)
{
    bd_json json = bd_json_open(text, size, err);
    for (bd_json_enter(&json, '{', "an object"); bd_json_next(&json, '}');) {
        bd_stored_tensor tensor = {bd_json_any_key(&json)};
        if (bd_string_is(tensor.name, "__metadata__")) {
            bd_json_skip(&json);
            continue;
        }
        read_tensor(&json, sizeof(uint64_t) + size, &tensor);
        BD_JSON_TRY(&json, append(tensors, &tensor, err));
    }
    return bd_json_close(&json);
}

static int compare_places(const void *a, const void *b)
{
    const bd_stored_tensor *x = a, *y = b;
    return x->begin != y->begin ? (x->begin > y->begin) - (x->begin < y->begin)
                                : (x->end > y->end) - (x->end < y->end);
}

static bd_status check_tensor(const bd_stored_tensor *tensor, uint64_t begin, bd_error *err)
{
    size_t bytes;
    if (tensor->dtype != ND_DTYPE_COUNT &&
        (nd_shape_bytes(&tensor->shape, tensor->dtype, &bytes, err) != BD_OK ||
         bytes != tensor->end - tensor->begin))
        return bd_fail(err, BD_INVALID,
                       "is inconsistent: \"%s\" is %s of shape %s, but has %" PRIu64 " bytes" FETCH_AGAIN,
                       bd_quote(tensor->name).text, nd_dtype_name(tensor->dtype),
                       nd_shape_text(&tensor->shape).text, tensor->end - tensor->begin);
    if (tensor->begin != begin)
        return bd_fail(err, BD_INVALID, "is inconsistent: \"%s\" %s the tensor before it" FETCH_AGAIN,
                       bd_quote(tensor->name).text,
                       tensor->begin < begin ? "overlaps" : "leaves a gap after");
    return BD_OK;
}

static bd_status check_size(uint64_t size, uint64_t needed, bd_error *err)
{
    if (size == needed)
        return BD_OK;
    return bd_fail(err, BD_INVALID,
                   "is %s: it has %" PRIu64 " bytes, but its header describes %" PRIu64 FETCH_AGAIN,
                   size < needed ? "truncated" : "inconsistent", size, needed);
}

static bd_status read_header_size(const bd_model_file *file, uint64_t *size, bd_error *err)
{
    uint64_t file_size = (uint64_t)file->info.st_size;
    memcpy(size, file->head, sizeof *size);
    if (file_size <= sizeof *size)
        return bd_fail(err, BD_INVALID, "is %s" FETCH_AGAIN, file_size ? "truncated" : "empty");
    if (*size > UINT32_MAX ||
        (file->head[sizeof *size] != '{' && !bd_json_is_space(file->head[sizeof *size])))
        return bd_fail(err, BD_INVALID, "is not a safetensors file%s",
                       memcmp(file->head, "PK\3\4", 4) == 0
                           ? ", but a pickled checkpoint; convert it with transformers' save_pretrained"
                           : FETCH_AGAIN);
    if (*size > LARGEST_HEADER)
        return bd_fail(err, BD_TOO_LARGE, "its header has %" PRIu64 " bytes, and the limit is %d", *size,
                       LARGEST_HEADER);
    if (*size > file_size - sizeof *size)
        return bd_fail(err, BD_INVALID, "is truncated: it ends within its header" FETCH_AGAIN);
    return BD_OK;
}

bd_status bd_safetensors_read_header(const bd_model_file *file, char **text, bd_stored_tensors *tensors,
                                     bd_error *err)
{
    uint64_t size;
    BD_TRY(read_header_size(file, &size, err));
    BD_TRY(bd_load_reserve(size, err));
    *text = malloc(size + 1);
    if (!*text)
        return bd_no_memory(err);
    BD_TRY(bd_read_exactly(file->fd, sizeof size, *text, size, err));
    size_t first = tensors->count;
    bd_status status = parse(*text, size, tensors, err);
    if (status == BD_INVALID)
        return bd_error_prefix(err, "has a damaged header, so download or copy it again");
    BD_TRY(status);

    if (tensors->count > first)
        qsort(tensors->items + first, tensors->count - first, sizeof *tensors->items, compare_places);
    uint64_t end = sizeof size + size;
    for (size_t i = first; i < tensors->count; end = tensors->items[i++].end)
        BD_TRY(check_tensor(&tensors->items[i], end, err));
    return check_size((uint64_t)file->info.st_size, end, err);
}
