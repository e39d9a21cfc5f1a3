/* src/base/text.h: compares strings, and makes users' bytes safe to show. */
#pragma once

#include <stdbool.h>
#include <string.h>

#include "base/counted_string.h"

static inline nd_string bd_string(const char *text)
{
    return (nd_string){text, strlen(text)};
}

static inline bool bd_string_is(nd_string string, const char *text)
{
    return string.size == strlen(text) && (string.size == 0 || memcmp(string.bytes, text, string.size) == 0);
}

/* The same, in any letter case. */
static inline bool bd_string_is_word(nd_string string, const char *text)
{
    return string.size == strlen(text) && strncasecmp(string.bytes, text, string.size) == 0;
}

static inline bool bd_has_prefix(nd_string string, const char *prefix)
{
    return string.size >= strlen(prefix) && memcmp(string.bytes, prefix, strlen(prefix)) == 0;
}

/* Without the spaces and tabs around it. */
nd_string bd_string_trim(nd_string value);

/* Cuts what comes before the first `separator` off *rest, and returns it trimmed. */
nd_string bd_string_cut(nd_string *rest, char separator);

/* A NULL-ended list of strings, and whether one has a name. */
#define BD_NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})
bool bd_is_listed(const char *name, const char *const *names);

/* For messages: a user's string with its zero bytes shown, and cut so that the rest still fits. */
typedef struct bd_quotation {
    char text[160];
} bd_quotation;
bd_quotation bd_quote(nd_string string);

/* The length of the well-formed UTF-8 character that starts text[0..size), or 0 if there is none. */
size_t bd_utf8_length(const char *text, size_t size);

/* Copies `text` to out[0..size), cut to fit, with each byte of a control character or of invalid
 * UTF-8 written as \xNN. The result is safe for a terminal or a log line. Returns out. */
const char *bd_printable(const char *text, char *out, size_t size);
