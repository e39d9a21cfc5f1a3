#include "server/codec/bytes.h"

#include "base/util.h"

enum {
    SMALLEST_CAPACITY = 512
};

char *bd_bytes_grow(bd_bytes *bytes, size_t more)
{
    size_t needed;
    nd_buffer *buffer;
    bd_error err;
    bytes->is_over_limit |= bytes->limit && bytes->size + more > bytes->limit;
    if (bytes->has_failed || bytes->is_over_limit || !bd_checked_add(bytes->size, more, &needed) ||
        nd_buffer_new(BD_MAX(needed, 2 * bytes->size + SMALLEST_CAPACITY), &buffer, &err) != BD_OK) {
        bytes->has_failed = true;
        bytes->capacity = bytes->size;
        return NULL;
    }
    if (bytes->size)
        memcpy(nd_buffer_data(buffer), bytes->data, bytes->size);
    nd_buffer_release(bytes->buffer);
    bytes->buffer = buffer;
    bytes->data = nd_buffer_data(buffer);
    bytes->capacity = BD_MIN(nd_buffer_capacity(buffer), bytes->limit ? bytes->limit : SIZE_MAX);
    return bytes->data + bytes->size;
}

void bd_bytes_unsigned(bd_bytes *bytes, uint64_t value)
{
    char digits[20];
    size_t first = sizeof digits;
    do
        digits[--first] = (char)('0' + value % 10);
    while (value /= 10);
    bd_bytes_add(bytes, digits + first, sizeof digits - first);
}

void bd_bytes_signed(bd_bytes *bytes, int64_t value)
{
    if (value < 0)
        bd_bytes_text(bytes, "-");
    bd_bytes_unsigned(bytes, value < 0 ? 0 - (uint64_t)value : (uint64_t)value);
}

void bd_bytes_release(bd_bytes *bytes)
{
    nd_buffer_release(bytes->buffer);
    *bytes = (bd_bytes){0};
}

bd_quotation bd_quote(nd_string string)
{
    bd_quotation quotation = {0};
    char *out = quotation.text;
    for (size_t i = 0; i < string.size; i++) {
        if (out > quotation.text + sizeof quotation.text - sizeof "\\x00...") {
            stpcpy(out, "...");
            break;
        }
        out = stpcpy(out, string.bytes[i] ? (char[]){string.bytes[i], '\0'} : "\\x00");
    }
    return quotation;
}
