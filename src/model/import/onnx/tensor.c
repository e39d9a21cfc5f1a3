#include "model/import/onnx/tensor.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "core/ops/copy.h"
#include "model/graph/graph.h"
#include "model/graph/load_memory.h"
#include "model/graph/types.h"

enum {
    WIDENED_AT_ONCE = 1 << 16
};

/* Limits decoding time, which the memory limit does not: a few bytes of a file can stand for
 * many through sparse or shared data, or through a function's constants. */
static bd_status spend(bd_onnx_store *store, size_t bytes, bd_error *err)
{
    uint64_t limit = ((uint64_t)16 << 30) + 8 * store->files.stored_bytes;
    if (bytes > limit - store->decoded_bytes)
        return bd_fail(err, BD_TOO_LARGE,
                       "the model's tensors expand to far more than its files hold: the limit is %" PRIu64
                       " MiB",
                       limit >> 20);
    store->decoded_bytes += bytes;
    return BD_OK;
}

static bd_status measure(bd_onnx_store *store, bd_onnx_list list, bd_onnx_list_size *out, bd_error *err)
{
    for (size_t i = 0; i < list.span_count; i++)
        BD_TRY(spend(store, list.spans[2 * i + 1] - list.spans[2 * i], err));
    return bd_onnx_list_measure(list, out, err);
}

/* Uninitialised, with `text_bytes` of room after its elements. */
static bd_status new_array(bd_onnx_store *store, nd_dtype dtype, const nd_shape *shape, size_t text_bytes,
                           nd_array *out, bd_error *err)
{
    size_t bytes;
    BD_TRY(nd_shape_bytes(shape, dtype, &bytes, err));
    BD_TRY(spend(store, bytes + text_bytes, err));
    BD_TRY(bd_load_reserve(bytes + text_bytes, err));
    nd_buffer *buffer;
    BD_TRY(nd_buffer_new(bytes + text_bytes, &buffer, err));
    *out = nd_borrow(nd_buffer_data(buffer), dtype, shape);
    out->buffer = buffer;
    return BD_OK;
}

bd_status bd_onnx_scalar(bd_onnx_store *store, nd_dtype dtype, const void *element, nd_array *out,
                         bd_error *err)
{
    nd_array borrowed = nd_borrow((void *)element, dtype, ND_SCALAR);
    size_t bytes = nd_array_bytes(&borrowed) + bd_text_bytes(&borrowed);
    BD_TRY(spend(store, bytes, err));
    BD_TRY(bd_load_reserve(bytes, err));
    return nd_dup(&borrowed, ND_C, out, ND_HOST(err));
}

/* Reads the next elements one by one. Strings have `text_bytes` in all. */
static bd_status read_elements(bd_onnx_store *store, const bd_onnx_list *list, bd_list_reader *reader,
                               nd_dtype dtype, const nd_shape *shape, size_t text_bytes, nd_array *out,
                               bd_error *err)
{
    ND_AUTO part = {0};
    BD_TRY(new_array(store, dtype, shape, text_bytes, &part, err));
    char *text = (char *)part.data + nd_array_bytes(&part);
    for (int64_t i = 0, count = nd_count(&part); i < count; i++) {
        bd_wire_field element;
        BD_TRY(bd_onnx_list_next(list, reader, &element, err));
        size_t size = bd_span_size(element.payload);
        if (size > text_bytes)
            return bd_wire_damaged(list->wire, err);
        if (dtype == ND_I64) {
            ((uint64_t *)part.data)[i] = element.value;
        } else if (dtype == ND_F32) {
            memcpy((float *)part.data + i, &element.value, sizeof(float));
        } else {
            BD_TRY(bd_wire_copy(list->wire, element.payload, text, err));
            ((nd_string *)part.data)[i] = (nd_string){text, size};
            text += size;
            text_bytes -= size;
        }
    }
    *out = nd_retain(&part);
    return BD_OK;
}

bd_status bd_onnx_vector(bd_onnx_store *store, nd_dtype dtype, bd_onnx_list list, nd_array *out,
                         bd_error *err)
{
    bd_onnx_list_size size;
    BD_TRY(measure(store, list, &size, err));
    if (dtype == ND_STRING)
        return read_elements(store, &list, &(bd_list_reader){0}, ND_STRING, ND_SHAPE((int64_t)size.count),
                             size.text_bytes, out, err);
    ND_AUTO numbers = {0};
    BD_TRY(new_array(store, dtype, ND_SHAPE((int64_t)size.count), 0, &numbers, err));
    BD_TRY(bd_onnx_list_read_numbers(list, &numbers, err));
    *out = nd_retain(&numbers);
    return BD_OK;
}

typedef struct stored_vector {
    bd_stored_list base;
    bd_onnx_store *store;
    bd_onnx_list list;
} stored_vector;

static bd_status read_part(bd_list_reader *reader, int64_t count, nd_array *out, bd_error *err)
{
    const stored_vector *stored = (const stored_vector *)bd_stored_list_of(reader->list);
    nd_dtype dtype = reader->list->dtype;
    size_t text_bytes = 0;
    bd_list_reader ahead = *reader;
    for (int64_t i = 0; dtype == ND_STRING && i < count; i++) {
        bd_wire_field element;
        BD_TRY(bd_onnx_list_next(&stored->list, &ahead, &element, err));
        text_bytes += bd_span_size(element.payload);
    }
    return read_elements(stored->store, &stored->list, reader, dtype, ND_SHAPE(count), text_bytes, out, err);
}

bd_status bd_onnx_stored_vector(bd_onnx_store *store, nd_dtype dtype, bd_onnx_list list, nd_array *out,
                                bd_error *err)
{
    bd_onnx_list_size size;
    BD_TRY(measure(store, list, &size, err));
    nd_buffer *buffer;
    BD_TRY(nd_buffer_new(sizeof(stored_vector), &buffer, err));
    *(stored_vector *)nd_buffer_data(buffer) = (stored_vector){{read_part}, store, list};
    *out = nd_borrow(NULL, dtype, ND_SHAPE((int64_t)size.count));
    out->buffer = buffer;
    return BD_OK;
}

static bd_status read_shape(const int64_t *dims, size_t rank, nd_shape *out, bd_error *err)
{
    if (rank > ND_MAX_RANK)
        return bd_fail(err, BD_UNSUPPORTED, "has rank %zu, but at most %d is supported", rank, ND_MAX_RANK);
    *out = (nd_shape){.rank = (int)rank};
    for (size_t axis = 0; axis < rank; axis++)
        out->dims[axis] = dims[axis];
    return BD_OK;
}

/* `unit` names what `stored` and `needed` count. */
static bd_status expect_size(const nd_array *layout, uint64_t stored, uint64_t needed, const char *unit,
                             bd_error *err)
{
    if (stored == needed)
        return BD_OK;
    return bd_fail(err, BD_INVALID, "has the wrong size: %" PRIu64 " %s, but %s %s takes %" PRIu64, stored,
                   unit, nd_dtype_name(layout->dtype), nd_shape_text(&layout->shape).text, needed);
}

static const char *external_entry(const onnx_tensor *tensor, const char *key)
{
    for (size_t i = 0; i < tensor->n_external_data; i++)
        if (strcmp(onnx_text(tensor->external_data[i]->key), key) == 0)
            return onnx_text(tensor->external_data[i]->value);
    return NULL;
}

/* Leaves *out alone if the entry is absent. */
static bd_status external_number(const onnx_tensor *tensor, const char *key, uint64_t *out, bd_error *err)
{
    const char *text = external_entry(tensor, key);
    if (!text)
        return BD_OK;
    char *end;
    errno = 0;
    long long number = strtoll(text, &end, 10);
    if (errno || end == text || *end || number < 0)
        return bd_fail(err, BD_INVALID, "the %s of its external data is '%s', not a size", key, text);
    *out = (uint64_t)number;
    return BD_OK;
}

/* Makes the array of the computed type, and points `stored` at its end. What is read there is widened where
 * it lies, so that FP16 weights are never held beside their FP32 form. */
static bd_status make_room(bd_onnx_store *store, nd_array *stored, nd_array *out, bd_error *err)
{
    BD_TRY(new_array(store, bd_computed_dtype(stored->dtype), &stored->shape, 0, out, err));
    stored->data = (char *)out->data + nd_array_bytes(out) - nd_array_bytes(stored);
    return BD_OK;
}

static bd_status to_computed_type(const nd_array *stored, const nd_array *out, bd_error *err)
{
    int64_t count = nd_count(stored);
    uint8_t *bools = stored->dtype == ND_BOOL ? stored->data : NULL;
    for (int64_t i = 0; bools && i < count; i++)
        bools[i] = bools[i] != 0;
    for (int64_t done = 0; stored->dtype != out->dtype && done < count; done += WIDENED_AT_ONCE) {
        const nd_shape *part = ND_SHAPE(BD_MIN(count - done, WIDENED_AT_ONCE));
        nd_array halves = nd_borrow((uint16_t *)stored->data + done, stored->dtype, part);
        nd_array floats = nd_borrow((float *)out->data + done, out->dtype, part);
        BD_TRY(nd_cast(&halves, &floats, ND_HOST(err)));
    }
    return BD_OK;
}

/* In both readers `stored` comes with its type and shape, and is then as make_room leaves it. */
static bd_status read_external(bd_onnx_store *store, const onnx_tensor *tensor, nd_array *stored,
                               nd_array *out, bd_error *err)
{
    const char *location = external_entry(tensor, "location");
    if (!location || !*location)
        return bd_fail(err, BD_INVALID, "its external data has no location");
    uint64_t offset = 0;
    uint64_t length = nd_array_bytes(stored);
    BD_TRY(external_number(tensor, "offset", &offset, err));
    BD_TRY(external_number(tensor, "length", &length, err));
    BD_TRY(expect_size(stored, length, nd_array_bytes(stored), "bytes", err));

    int fd = -1;
    bd_span span = {offset, offset + length};
    bd_status status = bd_onnx_files_open_data(&store->files, location, span.end, &fd, err);
    if (status == BD_OK) {
        status = make_room(store, stored, out, err);
        if (status == BD_OK)
            status = bd_onnx_files_read_data(&store->files, location, fd, span, stored->data, err);
        close(fd);
    }
    return status == BD_OK ? BD_OK : bd_error_prefix(err, "external data '%s'", location);
}

static const char *typed_field(nd_dtype dtype)
{
    static const char *const fields[ND_DTYPE_COUNT] = {
        [ND_F32] = "float_data",  [ND_F64] = "double_data", [ND_I64] = "int64_data",
        [ND_U32] = "uint64_data", [ND_U64] = "uint64_data", [ND_STRING] = "string_data"};
    return fields[dtype] ? fields[dtype] : "int32_data";
}

static bd_status read_internal(bd_onnx_store *store, const onnx_tensor *tensor, nd_array *stored,
                               nd_array *out, bd_error *err)
{
    bd_wire *wire = &store->files.model;
    bd_onnx_list_size size = {0};
    if (stored->dtype != ND_STRING)
        BD_TRY(measure(store, BD_ONNX_LIST(wire, tensor, "raw_data"), &size, err));
    if (size.count) {
        BD_TRY(expect_size(stored, bd_span_size(size.last), nd_array_bytes(stored), "bytes", err));
        BD_TRY(make_room(store, stored, out, err));
        return bd_wire_copy(wire, size.last, stored->data, err);
    }

    bd_onnx_list list = BD_ONNX_LIST(wire, tensor, typed_field(stored->dtype));
    BD_TRY(measure(store, list, &size, err));
    BD_TRY(expect_size(stored, size.count, (uint64_t)nd_count(stored), "values", err));
    if (stored->dtype == ND_STRING)
        return read_elements(store, &list, &(bd_list_reader){0}, ND_STRING, &stored->shape, size.text_bytes,
                             out, err);
    BD_TRY(make_room(store, stored, out, err));
    return bd_onnx_list_read_numbers(list, stored, err);
}

static bd_status read_stored(bd_onnx_store *store, const onnx_tensor *tensor, nd_array *stored, nd_array *out,
                             bd_error *err)
{
    if (tensor->segment)
        return bd_fail(err, BD_UNSUPPORTED, "tensors stored in segments are not supported");
    if (tensor->data_location == ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL && stored->dtype != ND_STRING)
        return read_external(store, tensor, stored, out, err);
    return read_internal(store, tensor, stored, out, err);
}

bd_status bd_onnx_tensor(bd_onnx_store *store, const onnx_tensor *tensor, nd_array *out, bd_error *err)
{
    nd_array stored = {0};
    BD_TRY(bd_onnx_dtype(tensor->data_type, &stored.dtype, err));
    BD_TRY(read_shape(tensor->dims, tensor->n_dims, &stored.shape, err));
    BD_TRY(nd_shape_bytes(&stored.shape, stored.dtype, &(size_t){0}, err));
    stored = nd_borrow(NULL, stored.dtype, &stored.shape);

    ND_AUTO computed = {0};
    BD_TRY(read_stored(store, tensor, &stored, &computed, err));
    BD_TRY(to_computed_type(&stored, &computed, err));
    *out = nd_retain(&computed);
    return BD_OK;
}

bd_status bd_onnx_weights(bd_onnx_store *store, const onnx_tensor *tensor, nd_array *out, int *narrow_bits,
                          bd_error *err)
{
    nd_dtype dtype;
    BD_TRY(bd_onnx_held_dtype(tensor->data_type, &dtype, narrow_bits, err));
    int bits = *narrow_bits;
    if (!bits)
        return bd_onnx_tensor(store, tensor, out, err);
    nd_shape shape;
    size_t count;
    BD_TRY(read_shape(tensor->dims, tensor->n_dims, &shape, err));
    BD_TRY(nd_shape_bytes(&shape, dtype, &count, err));

    /* They are stored as a list of bytes, the first of each in its low bits. */
    ND_AUTO bytes = {0};
    ND_AUTO computed = {0};
    nd_array stored = nd_borrow(NULL, ND_U8, ND_SHAPE(bd_ceil_div((int64_t)count, 8 / bits)));
    BD_TRY(read_stored(store, tensor, &stored, &bytes, err));
    BD_TRY(new_array(store, dtype, &shape, 0, &computed, err));
    const uint8_t *from = nd_buffer_data(bytes.buffer);
    uint8_t *to = computed.data;
    int sign = dtype == ND_I8 ? 1 << (bits - 1) : 0, mask = (1 << bits) - 1;
    for (size_t i = 0, bit = 0; i < count; i++, bit += (size_t)bits)
        to[i] = (uint8_t)((((from[bit / 8] >> bit % 8) & mask) ^ sign) - sign);
    *out = nd_retain(&computed);
    return BD_OK;
}

/* `indices` holds a flat position for each value, or a row of coordinates. */
static bd_status scatter(const nd_array *values, const nd_array *indices, const nd_array *dense,
                         bd_error *err)
{
    int64_t count = nd_count(values);
    const nd_shape *extents = indices->shape.rank == 1 ? ND_SHAPE(nd_count(dense)) : &dense->shape;
    if (indices->dtype != ND_I64 || nd_count(indices) != count * extents->rank)
        return bd_fail(err, BD_INVALID, "its sparse indices do not match its values");
    const int64_t *index = indices->data;
    size_t size = nd_dtype_size(dense->dtype);
    memset(dense->data, 0, (size_t)nd_count(dense) * size);
    for (int64_t i = 0; i < count; i++) {
        int64_t position = 0;
        for (int axis = 0; axis < extents->rank; axis++, index++) {
            if (*index < 0 || *index >= extents->dims[axis])
                return bd_fail(err, BD_INVALID, "its sparse index %" PRId64 " is out of range", *index);
            position = position * extents->dims[axis] + *index;
        }
        memcpy((char *)dense->data + position * size, (const char *)values->data + i * size, size);
    }
    return BD_OK;
}

bd_status bd_onnx_sparse_tensor(bd_onnx_store *store, const onnx_sparse_tensor *sparse, nd_array *out,
                                bd_error *err)
{
    if (!sparse->values || !sparse->indices)
        return bd_fail(err, BD_INVALID, "a sparse tensor needs values and indices");
    ND_AUTO values = {0};
    ND_AUTO indices = {0};
    ND_AUTO dense = {0};
    nd_shape shape;
    BD_TRY(bd_onnx_tensor(store, sparse->values, &values, err));
    if (values.dtype == ND_STRING)
        return bd_fail(err, BD_UNSUPPORTED, "sparse tensors of strings are not supported");
    BD_TRY(bd_onnx_tensor(store, sparse->indices, &indices, err));
    BD_TRY(read_shape(sparse->dims, sparse->n_dims, &shape, err));
    BD_TRY(new_array(store, values.dtype, &shape, 0, &dense, err));
    BD_TRY(scatter(&values, &indices, &dense, err));
    *out = nd_retain(&dense);
    return BD_OK;
}
