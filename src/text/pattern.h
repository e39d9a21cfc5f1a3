/* src/text/pattern.h: what a filter looks for in a stream. Private to this folder. */
#pragma once

#include "base/json/tree.h"
#include "base/regex.h"
#include "text/stream.h"

/* It has one of the three, and never matches the empty string. */
typedef struct bd_pattern {
    nd_string literal;
    bool (*holds)(int32_t code); /* for one character */
    bd_regex *regex;
} bd_pattern;

/* Reads {"String": ...}, into which *out then points, or {"Regex": ...}. */
BD_MUST_USE bd_status bd_pattern_read(const cJSON *json, bd_pattern *out, bd_error *err);

/* `source` is in the syntax of Oniguruma, which `tokenizers` uses. */
BD_MUST_USE bd_status bd_pattern_compile(const char *source, bd_pattern *out, bd_error *err);

/* Gives the same in PCRE2's syntax, which the caller frees. */
BD_MUST_USE bd_status bd_regex_translate(const char *source, char **out, bd_error *err);

void bd_pattern_release(bd_pattern *pattern);

/* Finds the first match from in->at on. If there is none yet, *start is the first place where more text could
 * make one begin. A failure stops the encoder. */
bool bd_pattern_find(const bd_pattern *pattern, bd_stream *in, bool is_end, size_t *start, size_t *end);
