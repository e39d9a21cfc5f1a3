#include "serving/format/bytes.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/util.h"

enum {
    LEAST_SPARE = 512,
    SMALL_BYTES = 32 << 10, /* below this it doubles */
    SPARE_PARTS = 32,       /* above it, room counts as memory in use, so little is asked for at a time */
};

static bool make_room(bd_bytes *bytes, size_t needed)
{
    bd_error ignored;
    size_t spare = bytes->size < SMALL_BYTES ? bytes->size + LEAST_SPARE : bytes->size / SPARE_PARTS;
    size_t size = BD_MAX(needed, bytes->size + spare);
    if (!bytes->buffer) {
        if (nd_buffer_new(size, &bytes->buffer, &ignored) != BD_OK)
            return false;
        if (bytes->size) /* in its first room */
            memcpy(nd_buffer_data(bytes->buffer), bytes->data, bytes->size);
    } else {
        size_t offset = (size_t)(bytes->data - (char *)nd_buffer_data(bytes->buffer));
        size_t capacity = nd_buffer_capacity(bytes->buffer);
        bool stays = offset == 0 && needed <= capacity;
        size = stays ? BD_MIN(size, capacity) : size;
        if (stays ? !nd_buffer_extend(bytes->buffer, size)
                  : nd_buffer_move(&bytes->buffer, offset, bytes->size, size, &ignored) != BD_OK)
            return false;
    }
    bytes->data = nd_buffer_data(bytes->buffer);
    bytes->capacity = size;
    return true;
}

char *bd_bytes_grow(bd_bytes *bytes, size_t more)
{
    size_t needed;
    if (!bytes->has_failed && bd_checked_add(bytes->size, more, &needed) && make_room(bytes, needed))
        return bytes->data + bytes->size;
    bytes->has_failed = true;
    bytes->capacity = bytes->size;
    return NULL;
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

void bd_bytes_format(bd_bytes *bytes, const char *format, ...)
{
    va_list args, again;
    va_start(args, format);
    va_copy(again, args);
    size_t size = (size_t)vsnprintf(NULL, 0, format, args) + 1;
    char *room = bd_bytes_room(bytes, size);
    if (room)
        bytes->size += (size_t)vsnprintf(room, size, format, again);
    va_end(again);
    va_end(args);
}

void bd_bytes_release(bd_bytes *bytes)
{
    nd_buffer_release(bytes->buffer);
    *bytes = (bd_bytes){0};
}
