#include "serving/format/json_writer.h"

#include <math.h>
#include <stdio.h>

#include "base/float_text.h"
#include "core/ops/create.h"
#include "core/threads/yield.h"
#include "serving/format/halves.h"

enum {
    ELEMENTS_PER_YIELD = 4096,
};

/* A run of bytes that stand for themselves, and the character that ends it. */
typedef struct text_run {
    size_t size;
    char escape[8];  /* for that character; empty at the end of the string */
    bool is_invalid; /* it is a byte that is not UTF-8, and its escape is U+FFFD's */
} text_run;

/* DEL and the C1 controls are legal in JSON, but a terminal that shows the reply would obey them. */
static bool needs_escape(const unsigned char *character)
{
    return *character < ' ' || *character == '"' || *character == '\\' || *character == 0x7f ||
           (*character == 0xc2 && character[1] < 0xa0);
}

static text_run take_run(nd_string *rest)
{
    const unsigned char *bytes = (const unsigned char *)rest->bytes;
    size_t at = 0, size = rest->size, length = 0;
    for (; at < size; at += length) {
        length = bytes[at] < 0x80 ? 1 : bd_utf8_length(rest->bytes + at, size - at);
        if (!length || needs_escape(bytes + at))
            break;
    }
    text_run run = {at, .is_invalid = at < size && !length};
    if (at < size) {
        at += length ? length : 1;
        unsigned code = length ? bytes[at - 1] : 0xfffd;
        run.escape[0] = '\\';
        run.escape[1] = (char)(code == '\n' ? 'n' : code);
        if (code != '"' && code != '\\' && code != '\n')
            snprintf(run.escape, sizeof run.escape, "\\u%04x", code);
    }
    *rest = (nd_string){rest->bytes + at, size - at};
    return run;
}

size_t bd_json_string_size(nd_string string)
{
    size_t size = sizeof "\"\"";
    while (string.size) {
        text_run run = take_run(&string);
        size += run.size + strlen(run.escape);
    }
    return size;
}

bool bd_json_write_string(bd_bytes *out, nd_string string)
{
    bool is_text = true;
    bd_bytes_text(out, "\"");
    while (string.size) {
        const char *start = string.bytes;
        text_run run = take_run(&string);
        bd_bytes_add(out, start, run.size);
        if (*run.escape)
            bd_bytes_text(out, run.escape);
        is_text &= !run.is_invalid;
    }
    bd_bytes_text(out, "\"");
    return is_text;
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

static bool write_element(bd_bytes *out, const void *element, nd_dtype dtype, bool as_python)
{
    if (dtype == ND_F32)
        write_float(out, *(const float *)element, !as_python);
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

static void write_halves(bd_bytes *out, const nd_array *halves, bool as_python)
{
    ND_AUTO wide = {0};
    bd_error err;
    if (nd_empty(ND_F32, &halves->shape, ND_C, &wide, ND_HOST(&err)) == BD_OK &&
        bd_cast_quietly(halves, &wide, &err) == BD_OK)
        bd_json_write_list(out, &wide, as_python);
    else
        out->has_failed = true;
}

bool bd_json_write_list(bd_bytes *out, const nd_array *array, bool as_python)
{
    if (bd_is_half(array->dtype)) {
        write_halves(out, array, as_python);
        return true;
    }
    bool is_text = true;
    size_t count = (size_t)nd_count(array), size = nd_dtype_size(array->dtype);
    bd_bytes_text(out, "[");
    for (size_t i = 0; i < count; i++) {
        if (i % ELEMENTS_PER_YIELD == 0)
            nd_yield();
        if (i)
            bd_bytes_text(out, ",");
        if (i && as_python)
            bd_bytes_text(out, " ");
        is_text &= write_element(out, (const char *)array->data + i * size, array->dtype, as_python);
    }
    bd_bytes_text(out, "]");
    return is_text;
}
