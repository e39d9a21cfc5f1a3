/* src/base/text.h: keeps users' bytes from being taken for anything but text. */
#pragma once

#include <stddef.h>

/* The length of the well-formed UTF-8 character that starts text[0..size), or 0 if there is none. */
size_t bd_utf8_length(const char *text, size_t size);

/* Copies `text` to out[0..size), cut to fit, with each byte of a control character or of invalid
 * UTF-8 written as \xNN. The result is safe for a terminal or a log line. Returns out. */
const char *bd_printable(const char *text, char *out, size_t size);
