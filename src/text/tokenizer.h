/* src/text/tokenizer.h: turns text into the ids that Hugging Face's `tokenizers` gives. component.h says how.
 * Once read, it is safe from any thread. */
#pragma once

#include "base/status.h"
#include "base/text.h"
#include "base/util.h"

typedef struct bd_tokenizer bd_tokenizer;

typedef enum bd_override {
    BD_NO_OVERRIDE,
    BD_OVERRIDE_OFF,
    BD_OVERRIDE_ON,
} bd_override;

static inline bool bd_overridden(bd_override override, bool otherwise)
{
    return override == BD_NO_OVERRIDE ? otherwise : override == BD_OVERRIDE_ON;
}

typedef struct bd_added_token {
    const char *content;
    bool is_special, is_normalized, is_single_word, strips_left, strips_right;
    bool is_fallback; /* it does not replace an earlier token of the same content, as others do */
} bd_added_token;

struct cJSON;

/* Reads a token as Hugging Face's files write it. It points into `item`; its content is NULL if that has
 * none. `is_special` holds unless the item says otherwise. */
bd_added_token bd_added_token_read(const struct cJSON *item, bool is_special);

/* What the other files of a folder override in its tokenizer.json. All zeros changes nothing. */
typedef struct bd_tokenizer_options {
    /* May change the tree of tokenizer.json, in which the model's "vocab" and "merges" are empty. It may give
     * a Unigram model an "unk_token", which wins over "unk_id", and leave out special tokens' ids. */
    bd_status (*edit)(const void *editor, struct cJSON *root, bd_error *err);
    const void *editor;
    const char *unknown_token;
    bd_override truncates_left;
    bool reads_exact_scores;    /* as Python does; `tokenizers` rounds them twice */
    bool splits_special_tokens; /* in a text, they are read as ordinary words */
    bool omits_type_ids;        /* they are all 0 */
    const bd_added_token *added_tokens;
    size_t added_token_count;
} bd_tokenizer_options;

/* All but the first give only a vocabulary, and leave the rest to options->edit. */
typedef enum bd_tokenizer_format {
    BD_TOKENIZER_JSON,
    BD_VOCAB_LINES,      /* vocab.txt */
    BD_VOCAB_AND_MERGES, /* vocab.json and merges.txt */
} bd_tokenizer_format;

typedef struct bd_tokenizer_files {
    bd_tokenizer_format format;
    char *text; /* is overwritten */
    size_t size;
    nd_string merges;
} bd_tokenizer_files;

/* Leaves out the length limit and the padding. BD_UNSUPPORTED names the part that is of another kind. On
 * BD_OK the caller owns *out. */
BD_MUST_USE bd_status bd_tokenizer_read(const bd_tokenizer_files *files, const bd_tokenizer_options *options,
                                        bd_tokenizer **out, bd_error *err);

/* Accepts NULL. */
void bd_tokenizer_free(bd_tokenizer *tokenizer);
BD_DEFINE_AUTO(bd_tokenizer)

/* One more than its highest id. */
size_t bd_tokenizer_size(const bd_tokenizer *tokenizer);

/* The memory that its tables take. */
size_t bd_tokenizer_footprint(const bd_tokenizer *tokenizer);

/* Where a token lies in its text. */
typedef struct bd_token_place {
    uint32_t start, end; /* in bytes, at the borders of characters. Tokens may overlap, or be empty */
    uint32_t word;       /* the tokens of one word share it */
} bd_token_place;

/* Where bd_encode writes. The caller sets all but the last two, and may use it for one text after another. */
typedef struct bd_tokens {
    int32_t *ids;           /* without special tokens around them */
    bd_token_place *places; /* may be NULL */
    size_t room;            /* of both */
    size_t enough;          /* it may stop once it has counted as many tokens */
    bool keeps_end;         /* it writes the last tokens in place of the first */
    /* May be NULL. It is asked before the working memory passes 64 KiB and `reserved`, which only a long word
     * makes it do. That memory is free again when bd_encode returns. */
    bd_status (*reserve)(void *owner, size_t more, bd_error *err);
    void *owner;
    size_t reserved; /* the sum of what `reserve` has granted */
    size_t count;    /* of the text's tokens, written or not; or any number from `enough` to that */
} bd_tokens;

/* Fails for lack of memory, or if a regular expression takes too long on the text. */
BD_MUST_USE bd_status bd_encode(const bd_tokenizer *tokenizer, nd_string text, bd_tokens *encoding,
                                bd_error *err);

/* As the vocabulary spells it, such as "##ing". It is empty if no token has the id. */
nd_string bd_token_text(const bd_tokenizer *tokenizer, int32_t id);

bool bd_token_is_special(const bd_tokenizer *tokenizer, int32_t id);

/* That of transformers' unk_token, or -1. */
int32_t bd_tokenizer_unknown_id(const bd_tokenizer *tokenizer);

/* Joins tokens, as bd_token_text spells them, like transformers' convert_tokens_to_string. On BD_OK the
 * caller frees *out, which is UTF-8 if the tokens are. BD_UNSUPPORTED names a decoder of another kind. */
BD_MUST_USE bd_status bd_decode(const bd_tokenizer *tokenizer, const nd_string *tokens, size_t count,
                                char **out, size_t *size, bd_error *err);

/* Whether a text that is too long should lose its start, and not its end. */
bool bd_tokenizer_truncates_left(const bd_tokenizer *tokenizer);

/* Which special tokens go around the ids. */
typedef enum bd_sequence_kind {
    BD_SINGLE_TEXT,
    BD_TEXT_PAIR,
    BD_RAW_IDS,
    BD_SEQUENCE_KINDS,
} bd_sequence_kind;

/* What a model reads at once. Only a pair has a second text. */
typedef struct bd_sequence {
    bd_sequence_kind kind;
    const int32_t *ids[2];
    size_t counts[2];
} bd_sequence;

/* With the special tokens. */
size_t bd_sequence_length(const bd_tokenizer *tokenizer, const bd_sequence *sequence);

/* Lowers the counts of the texts, the longer first, to leave a length of at most `limit`. That must have room
 * for the special tokens. */
void bd_sequence_truncate(const bd_tokenizer *tokenizer, bd_sequence *sequence, size_t limit);

/* Fills bd_sequence_length elements of each. */
void bd_sequence_write(const bd_tokenizer *tokenizer, const bd_sequence *sequence, int64_t *ids,
                       int64_t *type_ids);

/* The place of one of its texts, 0 or 1, among what bd_sequence_write writes. */
size_t bd_sequence_start(const bd_tokenizer *tokenizer, const bd_sequence *sequence, size_t text);

/* Whether some token in its template has a type other than 0. */
bool bd_template_has_types(const bd_tokenizer *tokenizer, bd_sequence_kind kind);

enum {
    BD_LONGEST_TEMPLATE = 16
};

/* Those around a single text, such as [CLS] and [SEP]. */
typedef struct bd_special_ids {
    int32_t ids[BD_LONGEST_TEMPLATE];
    size_t before, after; /* how many of them stand on each side */
} bd_special_ids;

bd_special_ids bd_tokenizer_special_ids(const bd_tokenizer *tokenizer);
