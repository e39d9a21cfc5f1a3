#include "serving/infer/tensor_binary.h"

#include "base/util.h"
#include "core/threads/yield.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "tensors go to and from the wire as they are");

/* Returns how many whole strings start `bytes`, storing them if `out` is not NULL; *rest is left over. */
static size_t split_strings(nd_string bytes, nd_string *out, size_t *rest)
{
    size_t count = 0;
    uint32_t size;
    for (*rest = bytes.size; *rest >= sizeof size; *rest -= sizeof size + size, count++) {
        const char *at = bytes.bytes + bytes.size - *rest;
        memcpy(&size, at, sizeof size);
        if (size > *rest - sizeof size)
            break;
        if (out)
            out[count] = (nd_string){at + sizeof size, size};
    }
    return count;
}

static bd_status read_strings(bd_infer *infer, nd_array *slot, nd_string bytes, bd_error *err)
{
    size_t rest, count = split_strings(bytes, NULL, &rest);
    if (rest || count != (size_t)nd_count(slot))
        return bd_fail(err, BD_INVALID,
                       "expected %zu strings for shape %s, each behind a 4-byte length, but the binary data "
                       "holds %zu and %zu bytes more",
                       (size_t)nd_count(slot), nd_shape_text(&slot->shape).text, count, rest);
    BD_TRY(bd_infer_allocate(infer, slot, err));
    split_strings(bytes, slot->data, &rest);
    return bd_infer_keep_strings(infer, slot, err);
}

bd_status bd_binary_read(bd_infer *infer, nd_array *slot, nd_string bytes, nd_buffer *owner, bd_error *err)
{
    if (slot->dtype == ND_STRING)
        return read_strings(infer, slot, bytes, err);
    if (bytes.size != bd_binary_size(slot))
        return bd_fail(err, BD_INVALID, "expected %zu bytes of binary data for %s %s, but got %zu",
                       bd_binary_size(slot), nd_dtype_name(slot->dtype), nd_shape_text(&slot->shape).text,
                       bytes.size);
    for (size_t i = 0; slot->dtype == ND_BOOL && i < bytes.size; i++)
        if ((uint8_t)bytes.bytes[i] > 1)
            return bd_fail(err, BD_INVALID, "expected BOOL bytes of 0 or 1, but element %zu is %d", i,
                           (uint8_t)bytes.bytes[i]);

    if (owner && (uintptr_t)bytes.bytes % nd_dtype_size(slot->dtype) == 0) {
        slot->data = (void *)bytes.bytes;
        slot->buffer = nd_buffer_retain(owner);
        return BD_OK;
    }
    BD_TRY(bd_infer_allocate(infer, slot, err));
    memcpy(slot->data, bytes.bytes, bytes.size);
    return BD_OK;
}

size_t bd_binary_size(const nd_array *array)
{
    size_t count = (size_t)nd_count(array);
    if (array->dtype != ND_STRING)
        return count * nd_dtype_size(array->dtype);
    size_t total = count * sizeof(uint32_t);
    for (size_t i = 0; i < count; i++)
        total += ((const nd_string *)array->data)[i].size;
    return total;
}

void bd_binary_write(bd_bytes *out, const nd_array *array)
{
    if (array->dtype != ND_STRING) {
        size_t size = bd_binary_size(array), piece = 1 << 20;
        for (size_t done = 0; done < size && bd_bytes_room(out, size - done); done += piece) {
            bd_bytes_add(out, (const char *)array->data + done, BD_MIN(piece, size - done));
            nd_yield();
        }
        return;
    }
    const nd_string *strings = array->data;
    for (int64_t i = 0, count = nd_count(array); i < count; i++) {
        bd_bytes_add(out, &(uint32_t){(uint32_t)strings[i].size}, sizeof(uint32_t));
        bd_bytes_add(out, strings[i].bytes, strings[i].size);
    }
}
