/* src/text/component.h: the components of a tokenizer. Private to this folder.
 *
 * A text is cut at its added tokens. The normalizer rewrites what lies between, a window at a time; the
 * pre-tokenizer cuts that into words; the model turns each word into ids; and the post-processor's templates
 * put special tokens around them. A new type of component is a bd_component_type in its component's folder,
 * listed in tokenizer_file.c.
 *
 * The interface has only what WordPiece needs: `split` sees no end of the text and keeps no state but the
 * word, spaces are taken to be dropped, and a word is cut to BD_LONGEST_WORD characters. */
#pragma once

#include "base/json/tree.h"
#include "text/tokenizer.h"
#include "text/unicode.h"
#include "text/vocab.h"

enum {
    BD_LONGEST_WORD = 1024,       /* characters */
    BD_LONGEST_ADDED_TOKEN = 512, /* bytes */
    /* Longer runs of spacing marks are sorted piecewise, which keeps the time linear. */
    BD_SORTED_MARKS = 128,
    BD_NORMALIZER_SLACK = 4 * BD_SORTED_MARKS + 64, /* the most that one character makes a normalizer write */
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

/* A text that is being normalized. It begins as {settings, text}. */
typedef struct bd_normalizer {
    const void *settings;
    nd_string rest;
    int32_t marks[BD_SORTED_MARKS]; /* held back, as the next may belong before them */
    size_t mark_count;
} bd_normalizer;

/* A text that is being tokenized. */
typedef struct bd_encoder {
    const bd_tokenizer *tokenizer;
    int32_t *ids;
    size_t count, enough;          /* it stops once it has counted enough */
    size_t first, room;            /* which of the ids are written */
    char *word;                    /* the one being read, cut to BD_LONGEST_WORD characters */
    size_t word_size, word_length; /* the bytes of that, and the characters of the whole */
} bd_encoder;

static inline void bd_emit(bd_encoder *out, int32_t id)
{
    if (out->count >= out->first && out->count - out->first < out->room)
        out->ids[out->count - out->first] = id;
    out->count++;
}

/* Hands the word to the model, and begins the next. */
void bd_end_word(bd_encoder *out);

typedef enum bd_component {
    BD_MODEL,
    BD_NORMALIZER,
    BD_PRE_TOKENIZER,
    BD_POST_PROCESSOR,
    BD_COMPONENT_COUNT,
} bd_component;

typedef struct bd_component_type {
    bd_component component;
    const char *names[4]; /* each "type" that tokenizer.json has for it, then NULL */
    size_t settings_size; /* of the zeros that `read` finds in tokenizer->settings[component] */
    /* Both are optional. `json` is its object in the file. A post-processor's `read` fills the templates. */
    bd_status (*read)(bd_tokenizer *tokenizer, const cJSON *json, const bd_tokenizer_options *options,
                      bd_error *err);
    void (*release)(void *settings);
    /* A normalizer writes whole characters until the text ends or less than BD_NORMALIZER_SLACK of `room` is
     * left, and returns their size. All is written once normalizer->rest is empty. */
    size_t (*normalize)(bd_normalizer *normalizer, char *out, size_t room);
    /* A pre-tokenizer adds characters to out->word, and ends words. A word may span two calls. */
    void (*split)(bd_encoder *out, nd_string text);
    /* A model emits the ids of out->word. */
    void (*tokenize)(bd_encoder *out);
} bd_component_type;

struct bd_tokenizer {
    const bd_component_type *types[BD_COMPONENT_COUNT];
    void *settings[BD_COMPONENT_COUNT];
    bd_vocab vocabulary;                    /* the model's "vocab", filled beforehand if that is an object */
    bd_vocab raw_tokens, normalized_tokens; /* the added tokens, by the text that they are sought in */
    bd_vocab added_tokens;                  /* the same, by their content */
    int32_t next_id;                        /* for an added token that the vocabulary lacks */
    size_t size;
    bd_template templates[BD_SEQUENCE_KINDS];
    bool truncates_left;
};

/* Needs the model and the normalizer. `items` is the file's list. Like `tokenizers`, it numbers new tokens
 * itself, whatever ids their files give them. */
BD_MUST_USE bd_status bd_added_tokens_read(bd_tokenizer *tokenizer, const cJSON *items,
                                           const bd_tokenizer_options *options, bd_error *err);
