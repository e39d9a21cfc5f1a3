#include "base/text.h"

#include <stdio.h>
#include <utf8proc.h>

size_t bd_utf8_length(const char *text, size_t size)
{
    if (size && (signed char)*text >= 0)
        return 1;
    int32_t code;
    utf8proc_ssize_t length = utf8proc_iterate((const uint8_t *)text, (utf8proc_ssize_t)size, &code);
    return length > 0 ? (size_t)length : 0;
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

bool bd_is_listed(const char *name, const char *const *names)
{
    while (*names && strcmp(name, *names) != 0)
        names++;
    return *names;
}

static bool is_blank(char character)
{
    return character == ' ' || character == '\t';
}

nd_string bd_string_trim(nd_string value)
{
    while (value.size && is_blank(value.bytes[value.size - 1]))
        value.size--;
    for (; value.size && is_blank(*value.bytes); value.size--)
        value.bytes++;
    return value;
}

nd_string bd_string_cut(nd_string *rest, char separator)
{
    const char *found = memchr(rest->bytes, separator, rest->size);
    nd_string part = {rest->bytes, found ? (size_t)(found - rest->bytes) : rest->size};
    *rest = (nd_string){part.bytes + part.size + !!found, rest->size - part.size - !!found};
    return bd_string_trim(part);
}
