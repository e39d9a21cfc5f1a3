#include "base/json/escape.h"

#include <stdio.h>

/* DEL and the C1 controls are legal in JSON, but a terminal that shows the reply would obey them. */
static bool needs_escape(const unsigned char *character)
{
    return *character < ' ' || *character == '"' || *character == '\\' || *character == 0x7f ||
           (*character == 0xc2 && character[1] < 0xa0);
}

bd_json_run bd_json_next_run(nd_string *rest)
{
    const unsigned char *bytes = (const unsigned char *)rest->bytes;
    size_t at = 0, size = rest->size, length = 0;
    for (; at < size; at += length) {
        length = bytes[at] < 0x80 ? 1 : bd_utf8_length(rest->bytes + at, size - at);
        if (!length || needs_escape(bytes + at))
            break;
    }
    bd_json_run run = {at, .is_invalid = at < size && !length};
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
        bd_json_run run = bd_json_next_run(&string);
        size += run.size + strlen(run.escape);
    }
    return size;
}
