#include "model/onnx/tensor.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "core/ops/copy.h"
#include "model/onnx/onnx.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "ONNX's bytes are used as they are stored");

static bd_status spend(bd_onnx_store *store, size_t bytes, bd_error *err)
{
    if (bytes > bd_onnx_store_limit(store) - store->decoded_bytes)
        return bd_fail(err, BD_TOO_LARGE, "the model's tensors expand to far more than its files hold");
    store->decoded_bytes += bytes;
    return BD_OK;
}

bd_status bd_onnx_new_array(bd_onnx_store *store, nd_dtype dtype, const nd_shape *shape, nd_array *out,
                            bd_error *err)
{
    size_t bytes;
    BD_TRY(nd_shape_bytes(shape, dtype, &bytes, err));
    BD_TRY(spend(store, bytes, err));
    return nd_empty(dtype, shape, ND_C, out, err);
}

bd_status bd_onnx_strings(bd_onnx_store *store, const ProtobufCBinaryData *strings, const nd_shape *shape,
                          nd_array *out, bd_error *err)
{
    ND_AUTO borrowing = {0};
    BD_TRY(bd_onnx_new_array(store, ND_STRING, shape, &borrowing, err));
    nd_string *elements = borrowing.data;
    for (int64_t i = 0; i < nd_shape_count(shape); i++) {
        BD_TRY(spend(store, strings[i].len, err));
        elements[i] = (nd_string){onnx_text((const char *)strings[i].data), strings[i].len};
    }
    return nd_dup(&borrowing, ND_C, out, err);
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

/* In the three readers, `layout` gives the type and shape, which take `bytes`. */
static bd_status read_external(bd_onnx_store *store, const onnx_tensor *tensor, const nd_array *layout,
                               size_t bytes, nd_array *out, bd_error *err)
{
    const char *location = external_entry(tensor, "location");
    if (!location || !*location)
        return bd_fail(err, BD_INVALID, "its external data has no location");
    uint64_t offset = 0;
    uint64_t length = bytes;
    BD_TRY(external_number(tensor, "offset", &offset, err));
    BD_TRY(external_number(tensor, "length", &length, err));
    BD_TRY(expect_size(layout, length, bytes, "bytes", err));

    int fd = -1;
    bd_status status = bd_onnx_files_open_data(&store->files, location, offset + bytes, &fd, err);
    if (status == BD_OK) {
        status = bd_onnx_new_array(store, layout->dtype, &layout->shape, out, err);
        if (status == BD_OK)
            status = bd_read_exactly(fd, offset, out->data, bytes, err);
        close(fd);
    }
    return status == BD_OK ? BD_OK : bd_error_prefix(err, "external data '%s'", location);
}

static bd_status read_raw(bd_onnx_store *store, const onnx_tensor *tensor, const nd_array *layout,
                          size_t bytes, nd_array *out, bd_error *err)
{
    BD_TRY(expect_size(layout, tensor->raw_data.len, bytes, "bytes", err));
    BD_TRY(bd_onnx_new_array(store, layout->dtype, &layout->shape, out, err));
    if (bytes)
        memcpy(out->data, tensor->raw_data.data, bytes);
    return BD_OK;
}

/* A list of numbers. A narrower type, FP16 included, lies in the low bytes of each. */
typedef struct typed_field {
    const void *data;
    size_t count, width;
} typed_field;

static typed_field field_for(const onnx_tensor *tensor, nd_dtype dtype)
{
    switch (dtype) {
    case ND_F32:
        return (typed_field){tensor->float_data, tensor->n_float_data, sizeof(float)};
    case ND_F64:
        return (typed_field){tensor->double_data, tensor->n_double_data, sizeof(double)};
    case ND_I64:
        return (typed_field){tensor->int64_data, tensor->n_int64_data, sizeof(int64_t)};
    case ND_U32:
    case ND_U64:
        return (typed_field){tensor->uint64_data, tensor->n_uint64_data, sizeof(uint64_t)};
    default:
        return (typed_field){tensor->int32_data, tensor->n_int32_data, sizeof(int32_t)};
    }
}

static bd_status read_typed(bd_onnx_store *store, const onnx_tensor *tensor, const nd_array *layout,
                            nd_array *out, bd_error *err)
{
    typed_field field = field_for(tensor, layout->dtype);
    BD_TRY(expect_size(layout, field.count, (uint64_t)nd_count(layout), "values", err));
    BD_TRY(bd_onnx_new_array(store, layout->dtype, &layout->shape, out, err));
    size_t size = nd_dtype_size(layout->dtype);
    for (size_t i = 0; i < field.count; i++)
        memcpy((char *)out->data + i * size, (const char *)field.data + i * field.width, size);
    return BD_OK;
}

static bd_status to_computed_type(const nd_array *stored, nd_array *out, bd_error *err)
{
    uint8_t *bools = stored->dtype == ND_BOOL ? stored->data : NULL;
    for (int64_t i = 0, count = nd_count(stored); bools && i < count; i++)
        bools[i] = bools[i] != 0;
    if (bd_computed_dtype(stored->dtype) == stored->dtype) {
        *out = nd_retain(stored);
        return BD_OK;
    }
    ND_AUTO widened = {0};
    BD_TRY(nd_empty(ND_F32, &stored->shape, ND_C, &widened, err));
    BD_TRY(nd_cast(stored, &widened, err));
    *out = nd_retain(&widened);
    return BD_OK;
}

bd_status bd_onnx_tensor(bd_onnx_store *store, const onnx_tensor *tensor, nd_array *out, bd_error *err)
{
    nd_array layout = {0};
    size_t bytes;
    BD_TRY(bd_onnx_dtype(tensor->data_type, &layout.dtype, err));
    BD_TRY(read_shape(tensor->dims, tensor->n_dims, &layout.shape, err));
    BD_TRY(nd_shape_bytes(&layout.shape, layout.dtype, &bytes, err));
    if (tensor->segment)
        return bd_fail(err, BD_UNSUPPORTED, "tensors stored in segments are not supported");
    if (layout.dtype == ND_STRING) {
        BD_TRY(expect_size(&layout, tensor->n_string_data, (uint64_t)nd_count(&layout), "values", err));
        return bd_onnx_strings(store, tensor->string_data, &layout.shape, out, err);
    }

    ND_AUTO stored = {0};
    if (tensor->data_location == ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL)
        BD_TRY(read_external(store, tensor, &layout, bytes, &stored, err));
    else if (tensor->has_raw_data)
        BD_TRY(read_raw(store, tensor, &layout, bytes, &stored, err));
    else
        BD_TRY(read_typed(store, tensor, &layout, &stored, err));
    return to_computed_type(&stored, out, err);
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
    BD_TRY(bd_onnx_new_array(store, values.dtype, &shape, &dense, err));
    BD_TRY(scatter(&values, &indices, &dense, err));
    *out = nd_retain(&dense);
    return BD_OK;
}
