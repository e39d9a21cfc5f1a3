/* src/text/vocab.h: tokens by their text, and the longest one with which a text begins. Once filled, it
 * is safe from any thread. */
#pragma once

#include <stdint.h>

#include "base/status.h"
#include "base/text.h"

typedef struct bd_token {
    uint32_t offset, size; /* of its text; the size of an empty slot is 0 */
    uint32_t hash;
    int32_t id;
    unsigned flags; /* the caller's */
} bd_token;

/* All zeros is empty. */
typedef struct bd_vocab {
    bd_token *slots;
    size_t slot_count, count;
    char *text;
    size_t text_size, text_capacity;
    size_t longest[UINT8_MAX + 1]; /* of the entries that begin with each byte */
} bd_vocab;

/* Copies `text`, and replaces an entry that has it already. The empty string is left out. */
BD_MUST_USE bd_status bd_vocab_add(bd_vocab *vocab, nd_string text, int32_t id, unsigned flags,
                                   bd_error *err);

/* Both return NULL if there is none. */
const bd_token *bd_vocab_find(const bd_vocab *vocab, nd_string text);
const bd_token *bd_vocab_longest_prefix(const bd_vocab *vocab, nd_string text);

void bd_vocab_release(bd_vocab *vocab);
