/* src/base/counted_string.h: the string of parsers, and the element of a string tensor. */
#pragma once

#include <stddef.h>

/* It may hold zero bytes, and does not own them. */
typedef struct nd_string {
    const char *bytes;
    size_t size;
} nd_string;
