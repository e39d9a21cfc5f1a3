/* src/text/vocab.h: tokens by their text or their id, and those with which a text begins. Once filled, it
 * is safe from any thread. */
#pragma once

#include <stdint.h>

#include "base/status.h"
#include "base/text.h"

typedef struct bd_token {
    uint32_t offset, size; /* of its text */
    int32_t id;
    unsigned flags; /* the caller's */
} bd_token;

typedef struct bd_vocab_slot {
    uint32_t hash;
    uint32_t number; /* of its token, from 1; 0 if it is empty */
} bd_vocab_slot;

/* All zeros is empty. */
typedef struct bd_vocab {
    bd_token *tokens; /* in the order in which they were added, replaced ones too */
    size_t count, capacity;
    bd_vocab_slot *slots;
    size_t slot_count, distinct;
    uint32_t *by_id; /* the places in `tokens`; NULL if each token's place is its id */
    char *text;
    size_t text_size, text_capacity;
    size_t longest[UINT8_MAX + 1]; /* of the tokens that begin with each byte */
    size_t longest_of_all;
} bd_vocab;

/* Copies `text`, and replaces a token that has it already. The empty string is never found. */
BD_MUST_USE bd_status bd_vocab_add(bd_vocab *vocab, nd_string text, int32_t id, unsigned flags,
                                   bd_error *err);

/* Prepares for bd_vocab_find_id. Nothing may be added afterwards. */
BD_MUST_USE bd_status bd_vocab_index(bd_vocab *vocab, bd_error *err);

/* These return NULL if there is none. */
const bd_token *bd_vocab_find(const bd_vocab *vocab, nd_string text);
const bd_token *bd_vocab_find_id(const bd_vocab *vocab, int32_t id);
const bd_token *bd_vocab_longest_prefix(const bd_vocab *vocab, nd_string text);

/* A walk over the tokens with which a text begins, from the shortest. It begins as {text}. */
typedef struct bd_prefixes {
    nd_string text;
    size_t size;
    uint32_t hash;
} bd_prefixes;

const bd_token *bd_vocab_next_prefix(const bd_vocab *vocab, bd_prefixes *walk);

static inline nd_string bd_vocab_text(const bd_vocab *vocab, const bd_token *token)
{
    return (nd_string){token->size ? vocab->text + token->offset : "", token->size};
}

size_t bd_vocab_footprint(const bd_vocab *vocab);

void bd_vocab_release(bd_vocab *vocab);
