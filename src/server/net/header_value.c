#include "server/net/header_value.h"

#include <ctype.h>

nd_string bd_header_trim(nd_string value)
{
    while (value.size && isblank((unsigned char)value.bytes[value.size - 1]))
        value.size--;
    for (; value.size && isblank((unsigned char)*value.bytes); value.size--)
        value.bytes++;
    return value;
}

nd_string bd_header_cut(nd_string *rest, char separator)
{
    const char *found = memchr(rest->bytes, separator, rest->size);
    nd_string part = {rest->bytes, found ? (size_t)(found - rest->bytes) : rest->size};
    *rest = (nd_string){part.bytes + part.size + !!found, rest->size - part.size - !!found};
    return bd_header_trim(part);
}
