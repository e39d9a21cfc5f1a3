#include "server/codec/json_writer.h"

#include <math.h>
#include <stdio.h>

#include "base/float_text.h"
#include "base/text.h"
#include "server/codec/halves.h"

static bool has_short_escape(unsigned char character)
{
    return character == '"' || character == '\\' || character == '\n';
}

static void write_escape(bd_bytes *out, unsigned char character)
{
    char escape[8] = {'\\', (char)(character == '\n' ? 'n' : character)};
    if (!has_short_escape(character))
        snprintf(escape, sizeof escape, "\\u%04x", character);
    bd_bytes_text(out, escape);
}

/* DEL and the C1 controls are legal in JSON, but a terminal that shows the reply would obey them. */
static bool needs_escape(const unsigned char *character)
{
    return *character < ' ' || *character == '"' || *character == '\\' || *character == 0x7f ||
           (*character == 0xc2 && character[1] < 0xa0);
}

bool bd_json_write_string(bd_bytes *out, nd_string string)
{
    const unsigned char *bytes = (const unsigned char *)string.bytes;
    bool is_text = true;
    size_t written = 0;
    bd_bytes_text(out, "\"");
    for (size_t at = 0; at < string.size;) {
        size_t length = bytes[at] < 0x80 ? 1 : bd_utf8_length(string.bytes + at, string.size - at);
        if (length && !needs_escape(bytes + at)) {
            at += length;
            continue;
        }
        bd_bytes_add(out, bytes + written, at - written);
        if (length)
            write_escape(out, bytes[at + length - 1]);
        else
            bd_bytes_text(out, "\\ufffd");
        is_text &= length > 0;
        written = at += length ? length : 1;
    }
    if (written < string.size)
        bd_bytes_add(out, bytes + written, string.size - written);
    bd_bytes_text(out, "\"");
    return is_text;
}

size_t bd_json_string_size(nd_string string)
{
    size_t size = sizeof "\"\"" + string.size;
    for (size_t at = 0; at < string.size;) {
        const unsigned char *character = (const unsigned char *)string.bytes + at;
        size_t length = *character < 0x80 ? 1 : bd_utf8_length(string.bytes + at, string.size - at);
        if (!length || needs_escape(character))
            size += has_short_escape(*character) ? 1 : strlen("u0000");
        at += length ? length : 1;
    }
    return size;
}

void bd_json_write_shape(bd_bytes *out, const nd_shape *shape)
{
    bd_bytes_text(out, "[");
    for (int axis = 0; axis < shape->rank; axis++) {
        if (axis)
            bd_bytes_text(out, ",");
        bd_bytes_signed(out, shape->dims[axis]);
    }
    bd_bytes_text(out, "]");
}

static void write_float(bd_bytes *out, double value, bool is_single)
{
    if (!isfinite(value)) {
        bd_bytes_text(out, isnan(value) ? "\"NaN\"" : value > 0 ? "\"Infinity\"" : "\"-Infinity\"");
    } else if (value == 0 && signbit(value)) {
        bd_bytes_text(out, "-0.0"); /* many parsers take -0 for the integer 0 */
    } else {
        char *room = bd_bytes_room(out, BD_FLOAT_TEXT_SIZE);
        if (room)
            out->size += is_single ? bd_format_f32((float)value, room) : bd_format_f64(value, room);
    }
}

static void write_integer(bd_bytes *out, const void *element, nd_dtype dtype)
{
    size_t size = nd_dtype_size(dtype);
    uint64_t bits = 0, sign = UINT64_C(1) << (8 * size - 1);
    memcpy(&bits, element, size);
    if (ND_TYPE(dtype) & ND_SIGNED)
        bd_bytes_signed(out, (int64_t)((bits ^ sign) - sign));
    else
        bd_bytes_unsigned(out, bits);
}

static bool write_element(bd_bytes *out, const void *element, nd_dtype dtype)
{
    if (dtype == ND_F32)
        write_float(out, *(const float *)element, true);
    else if (dtype == ND_F64)
        write_float(out, *(const double *)element, false);
    else if (dtype == ND_BOOL)
        bd_bytes_text(out, *(const uint8_t *)element ? "true" : "false");
    else if (dtype == ND_STRING)
        return bd_json_write_string(out, *(const nd_string *)element);
    else
        write_integer(out, element, dtype);
    return true;
}

static void write_halves(bd_bytes *out, const nd_array *halves)
{
    ND_AUTO wide = {0};
    bd_error err;
    if (nd_empty(ND_F32, &halves->shape, ND_C, &wide, &err) == BD_OK &&
        bd_cast_quietly(halves, &wide, &err) == BD_OK)
        bd_json_write_data(out, &wide);
    else
        out->has_failed = true;
}

bool bd_json_write_data(bd_bytes *out, const nd_array *array)
{
    if (bd_is_half(array->dtype)) {
        write_halves(out, array);
        return true;
    }
    bool is_text = true;
    size_t count = (size_t)nd_count(array), size = nd_dtype_size(array->dtype);
    bd_bytes_text(out, "[");
    for (size_t i = 0; i < count; i++) {
        if (i)
            bd_bytes_text(out, ",");
        is_text &= write_element(out, (const char *)array->data + i * size, array->dtype);
    }
    bd_bytes_text(out, "]");
    return is_text;
}

void bd_json_write_tensor_head(bd_bytes *out, const char *name, nd_dtype dtype, const nd_shape *shape)
{
    bd_bytes_text(out, "\"name\":");
    bd_json_write_string(out, bd_string(name));
    bd_bytes_text(out, ",\"datatype\":\"");
    bd_bytes_text(out, nd_dtype_name(dtype));
    bd_bytes_text(out, "\",\"shape\":");
    bd_json_write_shape(out, shape);
}

void bd_json_write_error(bd_bytes *out, const char *message)
{
    bd_bytes_text(out, "{\"error\":");
    bd_json_write_string(out, bd_string(message));
    bd_bytes_text(out, "}");
}
