/* src/text/state.h: what a tokenizer.json comes to. Private to this folder. */
#pragma once

#include "text/lexicon.h"
#include "text/tokenizer.h"
#include "text/unicode.h"

enum {
    BD_LONGEST_WORD = 1024,       /* characters */
    BD_LONGEST_ADDED_TOKEN = 512, /* bytes */
};

/* The flags of an added token. */
enum {
    BD_SINGLE_WORD = 1,
    BD_STRIPS_LEFT = 2,
    BD_STRIPS_RIGHT = 4,
    BD_NORMALIZED = 8,
    BD_SPLIT = 16, /* it is read as ordinary text */
};

/* A piece's id is that of a special token, or one of these. */
enum {
    BD_FIRST_TEXT = -1,
    BD_SECOND_TEXT = -2,
};

typedef struct bd_piece {
    int32_t id, type_id;
} bd_piece;

typedef struct bd_template {
    bd_piece pieces[BD_LONGEST_TEMPLATE];
    size_t count;
} bd_template;

struct bd_tokenizer {
    bd_lexicon raw_tokens, normalized_tokens; /* the added tokens, by the text that they are sought in */
    bd_lexicon added_tokens;                  /* the same, by their content */
    bd_normal_form form;
    bd_lexicon vocabulary;
    bd_lexicon continuations; /* its entries that begin with ##, without that */
    int32_t unknown_id;
    size_t longest_word, size;
    bd_template templates[BD_FRAME_COUNT];
    bool truncates_left;
};

/* Adds the tokens to one that has its vocabulary and its form. Like `tokenizers`, it numbers those that the
 * vocabulary lacks from `next_id` on, whatever ids their files give them. */
BD_MUST_USE bd_status bd_tokenizer_add_tokens(bd_tokenizer *tokenizer, const bd_added_token *tokens,
                                              size_t count, int32_t next_id, bool splits_special,
                                              bd_error *err);
