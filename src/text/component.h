/* src/text/component.h: the components of a tokenizer. Private to this folder.
 *
 * A text is cut at its added tokens. The normalizer rewrites what lies between, and that is cut at the added
 * tokens that are normalized. The pre-tokenizer cuts it into words, the model turns each word into ids, and
 * the post-processor's templates put special tokens around them. All but the last are filters of a stream.
 *
 * A new type of component is a bd_component_type in its component's folder, listed in tokenizer_file.c. */
#pragma once

#include "base/json/tree.h"
#include "text/stream.h"
#include "text/vocab.h"

enum {
    BD_LONGEST_ADDED_TOKEN = 512, /* bytes */
    BD_MOST_TRIMS = 4,
};

/* The flags of an added token. */
enum {
    BD_SINGLE_WORD = 1,
    BD_STRIPS_LEFT = 2,
    BD_STRIPS_RIGHT = 4,
    BD_NORMALIZED = 8,
    BD_SPECIAL = 16,
    BD_SPLIT = 32, /* it is read as ordinary text */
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
    cJSON *root; /* of its file, which settings may point into */
    bd_filter filters[BD_MOST_FILTERS];
    size_t filter_count;
    bd_vocab vocabulary;
    bd_vocab added_tokens;    /* by their content */
    bd_vocab added_spellings; /* the same as they are sought, which may be normalized */
    size_t size;
    size_t table_bytes; /* what its filters hold */
    int32_t unknown_id;
    bd_template templates[BD_SEQUENCE_KINDS];
    /* For each time that spaces are trimmed off the offsets: whether one before the first token stays. */
    bool spares_prefix[BD_MOST_TRIMS];
    size_t trim_count;
    bool needs_spans; /* for its ids too */
    bool truncates_left;
};

/* A tokenizer that is being read. Its vocabulary is filled first. */
typedef struct bd_builder {
    bd_tokenizer *tokenizer;
    const bd_tokenizer_options *options;
    double *scores; /* by id, if the vocabulary has them. The model may take them */
    size_t score_capacity;
    bd_json merges;        /* at their list, if the file has one */
    nd_string merge_lines; /* or else */
    bd_error *err;
} bd_builder;

typedef enum bd_component {
    BD_MODEL,
    BD_NORMALIZER,
    BD_PRE_TOKENIZER,
    BD_POST_PROCESSOR,
} bd_component;

typedef struct bd_component_type {
    bd_component component;
    const char *name; /* its "type" in tokenizer.json; NULL ends a list */
    /* `json` is its object in the file. It adds filters, or fills the templates. */
    bd_status (*read)(bd_builder *builder, const cJSON *json);
} bd_component_type;

/* Copies the settings. The tokenizer owns what they hold, even on failure. */
BD_MUST_USE bd_status bd_add_filter(bd_builder *builder, const bd_filter_type *type, void *settings);

/* Those of the filter that was added last. */
static inline void *bd_last_settings(const bd_builder *builder)
{
    return builder->tokenizer->filters[builder->tokenizer->filter_count - 1].settings;
}

/* An added token or one of the vocabulary, or NULL. */
const bd_token *bd_find_token(const bd_tokenizer *tokenizer, const char *content);

/* Fails unless the member is a string; with `is_character`, of one character. */
BD_MUST_USE bd_status bd_read_text(const cJSON *json, const char *key, bool is_character, nd_string *out,
                                   bd_error *err);

/* Counts a token, and writes it if it is wanted. `spelling` is NULL for that of the vocabulary. */
void bd_emit(bd_token_encoder *encoder, int32_t id, bd_span span, const nd_string *spelling);

/* The first filter. */
BD_MUST_USE bd_status bd_added_tokens_begin(bd_builder *builder);

/* Follows the normalizer. `items` is the file's list. Like `tokenizers`, it numbers new tokens itself,
 * whatever ids their files give them. */
BD_MUST_USE bd_status bd_added_tokens_read(bd_builder *builder, const cJSON *items);

/* Fills the vocabulary, the builder's scores and merges, and tokenizer->root. */
BD_MUST_USE bd_status bd_vocab_read(bd_builder *builder, const bd_tokenizer_files *files);

/* The ids of the tokens <0x00> to <0xFF>, or -1 for each that the vocabulary lacks. */
void bd_find_byte_tokens(const bd_vocab *vocab, int32_t ids[UINT8_MAX + 1]);

/* Whether each byte of `text` has one. */
static inline bool bd_has_byte_tokens(const int32_t ids[UINT8_MAX + 1], nd_string text)
{
    for (size_t i = 0; i < text.size; i++)
        if (ids[(uint8_t)text.bytes[i]] < 0)
            return false;
    return true;
}
