#include "base/text.h"

#include <stdint.h>
#include <stdio.h>

size_t bd_utf8_length(const char *text, size_t size)
{
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *bytes = (const unsigned char *)text;
    if (size == 0)
        return 0;
    if (bytes[0] < 0x80)
        return 1;

    size_t length = (size_t)__builtin_clz(~((uint32_t)bytes[0] << 24));
    if (length < 2 || length > 4 || length > size)
        return 0;
    uint32_t code = bytes[0] & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (bytes[i] & 0x3f);
    }
    bool surrogate = code >= 0xd800 && code <= 0xdfff;
    return code < smallest[length] || code > 0x10ffff || surrogate ? 0 : length;
}

static bool is_control(const unsigned char *character)
{
    return character[0] < 0x20 || character[0] == 0x7f || (character[0] == 0xc2 && character[1] < 0xa0);
}

const char *bd_printable(const char *text, char *out, size_t size)
{
    const char *end = text + strlen(text);
    size_t used = 0;
    while (text < end) {
        size_t length = bd_utf8_length(text, (size_t)(end - text));
        bool escape = length == 0 || is_control((const unsigned char *)text);
        size_t needed = escape ? strlen("\\xNN") : length;
        if (used + needed >= size)
            break;
        if (escape)
            snprintf(out + used, size - used, "\\x%02x", (unsigned char)*text);
        else
            memcpy(out + used, text, length);
        used += needed;
        text += escape ? 1 : length;
    }
    out[used] = '\0';
    return out;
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
