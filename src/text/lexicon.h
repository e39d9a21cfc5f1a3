/* src/text/lexicon.h: a set of strings that finds the longest one with which a text begins. Once filled, it
 * is safe from any thread. */
#pragma once

#include <stdbool.h>

#include "base/status.h"
#include "core/array/dtype.h"

typedef struct bd_lexeme {
    uint32_t offset, size; /* of its text; the size of an empty slot is 0 */
    uint32_t hash;
    int32_t id;
    unsigned flags; /* the caller's */
} bd_lexeme;

/* All zeros is empty. */
typedef struct bd_lexicon {
    bd_lexeme *slots;
    size_t slot_count, count;
    char *text;
    size_t text_size, text_capacity;
    size_t longest[UINT8_MAX + 1]; /* of the entries that begin with each byte */
} bd_lexicon;

/* Copies `text`, and replaces an entry that has it already. The empty string is left out. */
BD_MUST_USE bd_status bd_lexicon_add(bd_lexicon *lexicon, nd_string text, int32_t id, unsigned flags,
                                     bd_error *err);

/* Both return NULL if there is none. */
const bd_lexeme *bd_lexicon_find(const bd_lexicon *lexicon, nd_string text);
const bd_lexeme *bd_lexicon_longest_prefix(const bd_lexicon *lexicon, nd_string text);

void bd_lexicon_release(bd_lexicon *lexicon);
