#include "core/array/array.h"

#include <string.h>

#include "base/util.h"
#include "core/array/layout.h"
#include "core/array/packing.h"
#include "core/device/device.h"
#include "core/ops/move.h"

nd_array nd_borrow_in(nd_order order, void *data, nd_dtype dtype, const nd_shape *shape)
{
    if (order == ND_C)
        return nd_borrow(data, dtype, shape);
    nd_array a = {.data = data, .dtype = dtype, .order = ND_F, .shape = *shape};
    int64_t stride = 1;
    for (int axis = 0; axis < shape->rank; axis++) {
        a.strides[axis] = stride;
        stride *= shape->dims[axis];
    }
    return a;
}

static bd_status allocate(nd_dtype dtype, const nd_shape *shape, nd_order order, size_t bytes, nd_array *out,
                          bd_error *err)
{
    nd_buffer *buffer;
    BD_TRY(dtype == ND_STRING ? nd_buffer_new(bytes, &buffer, err) : nd_buffer_place(bytes, &buffer, err));
    *out = nd_borrow_in(order, nd_buffer_data(buffer), dtype, shape);
    out->buffer = buffer;
    return BD_OK;
}

bd_status nd_empty(nd_dtype dtype, const nd_shape *shape, nd_order order, nd_array *out, bd_error *err)
{
    size_t bytes;
    BD_TRY(nd_shape_bytes(shape, dtype, &bytes, err));
    return allocate(dtype, shape, order, bytes, out, err);
}

bd_status nd_zeros(nd_dtype dtype, const nd_shape *shape, nd_order order, nd_array *out, bd_error *err)
{
    BD_TRY(nd_empty(dtype, shape, order, out, err));
    if (nd_is_on_device(out->data))
        nd_move(&(nd_array){.data = &(uint64_t){0}, .dtype = dtype}, out);
    else
        memset(out->data, 0, nd_array_bytes(out));
    return BD_OK;
}

/* Sizes stay below 2^63, so that a caller may add any two. */
static bool grow(size_t *size, size_t by)
{
    return bd_checked_add(*size, by, size) && *size <= INT64_MAX;
}

bd_status nd_packed_size(const nd_array *a, size_t *elements, size_t *text, bd_error *err)
{
    size_t bytes;
    BD_TRY(nd_shape_bytes(&a->shape, a->dtype, &bytes, err));
    bool fits = grow(elements, bytes);
    int64_t strings = a->dtype == ND_STRING ? nd_count(a) : 0;
    for (int64_t i = 0; fits && i < strings; i++)
        fits = grow(text, ((const nd_string *)a->data)[nd_offset_of(a, i, a->shape.rank)].size);
    return fits ? BD_OK : bd_fail(err, BD_INVALID, "the size of the copy overflows");
}

void nd_pack(const nd_array *a, nd_order order, void *elements, char **text)
{
    int64_t count = nd_count(a);
    if (count == 0)
        return;
    if (nd_is_dense(a, order) && !nd_device_is_active()) {
        memcpy(elements, a->data, (size_t)count * nd_dtype_size(a->dtype));
    } else {
        nd_array copy = nd_borrow_in(order, elements, a->dtype, &a->shape);
        nd_move(a, &copy);
    }
    if (a->dtype != ND_STRING)
        return;
    for (nd_string *string = elements; count-- > 0; string++) {
        if (string->size)
            memcpy(*text, string->bytes, string->size);
        string->bytes = *text;
        *text += string->size;
    }
}

bd_status nd_dup(const nd_array *a, nd_order order, nd_array *out, bd_error *err)
{
    size_t element_bytes = 0, text_bytes = 0;
    BD_TRY(nd_packed_size(a, &element_bytes, &text_bytes, err));
    nd_array copy;
    BD_TRY(allocate(a->dtype, &a->shape, order, element_bytes + text_bytes, &copy, err));
    char *text = (char *)copy.data + element_bytes;
    nd_pack(a, order, copy.data, &text);
    *out = copy;
    return BD_OK;
}

void nd_release(nd_array *a)
{
    nd_buffer_release(a->buffer);
    *a = (nd_array){0};
}
