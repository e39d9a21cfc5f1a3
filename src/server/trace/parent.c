#include "server/trace/parent.h"

enum {
    INVALID_VERSION = 0xff,
    SAMPLED_FLAG = 1,
};

static int digit_value(char digit)
{
    return digit >= '0' && digit <= '9' ? digit - '0' : digit >= 'a' && digit <= 'f' ? digit - 'a' + 10 : -1;
}

/* Takes `size` bytes in lower-case hexadecimal, and the dash before them unless they are the first. */
static bool take_field(nd_string *rest, bool is_first, uint8_t *out, size_t size)
{
    size_t length = !is_first + 2 * size;
    if (rest->size < length || (!is_first && *rest->bytes != '-'))
        return false;
    const char *digits = rest->bytes + !is_first;
    for (size_t i = 0; i < size; i++) {
        int high = digit_value(digits[2 * i]), low = digit_value(digits[2 * i + 1]);
        if (high < 0 || low < 0)
            return false;
        out[i] = (uint8_t)(high << 4 | low);
    }
    *rest = (nd_string){rest->bytes + length, rest->size - length};
    return true;
}

static bool take_id(nd_string *rest, uint8_t *out, size_t size)
{
    static const uint8_t zeros[sizeof(bd_trace_parent)];
    return take_field(rest, false, out, size) && memcmp(out, zeros, size) != 0;
}

/* A later version than 00 may add fields. */
void bd_trace_parent_read(bd_trace_parent *parent, nd_string value)
{
    uint8_t version = 0, flags = 0;
    nd_string rest = bd_string_trim(value);
    parent->is_valid = !parent->is_given && take_field(&rest, true, &version, 1) &&
                       version != INVALID_VERSION &&
                       take_id(&rest, parent->trace_id, sizeof parent->trace_id) &&
                       take_id(&rest, parent->span_id, sizeof parent->span_id) &&
                       take_field(&rest, false, &flags, 1) && (!rest.size || (version && *rest.bytes == '-'));
    parent->is_sampled = flags & SAMPLED_FLAG;
    parent->is_given = true;
}
