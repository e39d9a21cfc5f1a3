/* src/base/json/escape.h: how a JSON string spells any bytes. */
#pragma once

#include "base/text.h"

/* A run of bytes that stand for themselves, and the character that ends it. */
typedef struct bd_json_run {
    size_t size;
    char escape[8];  /* for that character; empty at the end of the string */
    bool is_invalid; /* it is a byte that is not UTF-8, and its escape is U+FFFD's */
} bd_json_run;

/* Takes both off the start of *rest. */
bd_json_run bd_json_next_run(nd_string *rest);

/* More than the size of the string once it is escaped and quoted. */
size_t bd_json_string_size(nd_string string);
