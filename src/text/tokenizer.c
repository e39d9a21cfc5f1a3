/* A text is cut at its added tokens. What lies between is normalized a window at a time, cut at the added
 * tokens that are sought in normalized text, then at spaces and punctuation, and each word into pieces. */
#include <string.h>

#include "text/state.h"

enum {
    LOOKAHEAD = BD_LONGEST_ADDED_TOKEN + 4, /* a token, and the character behind it */
    WINDOW = 2 * (LOOKAHEAD + BD_NORMALIZER_SLACK),
};

typedef struct encoding {
    const bd_tokenizer *tokenizer;
    int32_t *ids;
    size_t count, enough;
    size_t first, room;            /* which of the ids are written */
    char *word;                    /* the one being read, as far as it could be in the vocabulary */
    size_t word_size, word_length; /* in bytes, and in characters */
} encoding;

static bool is_full(const encoding *out)
{
    return out->count >= out->enough;
}

static void emit(encoding *out, int32_t id)
{
    if (out->count >= out->first && out->count - out->first < out->room)
        out->ids[out->count - out->first] = id;
    out->count++;
}

/* False if some part of the word is in no piece. */
static bool emit_pieces(encoding *out, nd_string word)
{
    for (const bd_lexicon *pieces = &out->tokenizer->vocabulary; word.size;) {
        const bd_lexeme *piece = bd_lexicon_longest_prefix(pieces, word);
        if (!piece)
            return false;
        emit(out, piece->id);
        word = bd_text_after(word, piece->size);
        pieces = &out->tokenizer->continuations;
    }
    return true;
}

static void end_word(encoding *out)
{
    if (out->word_length == 0 || is_full(out))
        return;
    size_t before = out->count;
    if (out->word_length > out->tokenizer->longest_word ||
        !emit_pieces(out, (nd_string){out->word, out->word_size})) {
        out->count = before;
        emit(out, out->tokenizer->unknown_id);
    }
    out->word_size = out->word_length = 0;
}

static void read_character(encoding *out, const char *bytes, bd_character character)
{
    bool is_space = bd_is_space(character.code), is_alone = bd_is_punctuation(character.code);
    if (is_space || is_alone)
        end_word(out);
    if (!is_space && out->word_length++ < out->tokenizer->longest_word) {
        memcpy(out->word + out->word_size, bytes, character.size);
        out->word_size += character.size;
    }
    if (is_alone)
        end_word(out);
}

static void emit_added(encoding *out, const bd_lexeme *token)
{
    end_word(out);
    if (!is_full(out))
        emit(out, token->id);
}

/* Whether a token that `text` begins with counts, behind the character `before`. */
static bool counts(const bd_lexeme *token, int32_t before, nd_string text)
{
    if (token->flags & BD_SPLIT)
        return false;
    return !(token->flags & BD_SINGLE_WORD) ||
           !(bd_is_word_character(before) ||
             bd_is_word_character(bd_first_character(bd_text_after(text, token->size)).code));
}

/* Reads the added token or the character that `text` begins with, and returns its size. Stripping the spaces
 * beside such a token would change nothing, as they are dropped anyway. */
static size_t read_normalized(encoding *out, nd_string text, int32_t *last)
{
    const bd_lexeme *token = bd_lexicon_longest_prefix(&out->tokenizer->normalized_tokens, text);
    if (token && counts(token, *last, text)) {
        emit_added(out, token);
        *last = bd_last_character((nd_string){text.bytes, token->size}).code;
        return token->size;
    }
    size_t size = 0;
    do { /* no other token is sought inside one that did not count */
        bd_character next = bd_first_character(bd_text_after(text, size));
        read_character(out, text.bytes + size, next);
        *last = next.code;
        size += next.size;
    } while (token && size < token->size);
    return size;
}

static void read_stretch(encoding *out, nd_string text)
{
    bd_normalizer normalizer = {.form = out->tokenizer->form, .rest = text};
    char window[WINDOW];
    nd_string unread = {window, 0};
    for (int32_t last = 0; normalizer.rest.size && !is_full(out);) {
        unread.bytes = memmove(window, unread.bytes, unread.size);
        unread.size += bd_normalize(&normalizer, window + unread.size, sizeof window - unread.size);
        while (unread.size > (normalizer.rest.size ? LOOKAHEAD : 0) && !is_full(out))
            unread = bd_text_after(unread, read_normalized(out, unread, &last));
    }
    end_word(out);
}

static nd_string strip_start(nd_string text)
{
    for (bd_character first; first = bd_first_character(text), bd_is_space(first.code);)
        text = bd_text_after(text, first.size);
    return text;
}

static nd_string strip_end(nd_string text)
{
    for (bd_character last; last = bd_last_character(text), bd_is_space(last.code);)
        text.size -= last.size;
    return text;
}

/* The first added token that counts from *at on, or NULL. *at becomes its place, or the end of the text. */
static const bd_lexeme *find_added(const bd_lexicon *tokens, nd_string text, size_t *at)
{
    while (*at < text.size) {
        nd_string rest = bd_text_after(text, *at);
        const bd_lexeme *token =
            tokens->longest[(uint8_t)*rest.bytes] ? bd_lexicon_longest_prefix(tokens, rest) : NULL;
        if (token && counts(token, bd_last_character((nd_string){text.bytes, *at}).code, rest))
            return token;
        *at += token ? token->size : 1;
    }
    return NULL;
}

static size_t encode(const bd_tokenizer *tokenizer, nd_string text, int32_t *ids, size_t first, size_t room,
                     size_t enough)
{
    char word[4 * BD_LONGEST_WORD];
    encoding out = {
        .tokenizer = tokenizer, .ids = ids, .enough = enough, .first = first, .room = room, .word = word};
    bool strips_start = false;
    for (size_t at = 0; at < text.size && !is_full(&out);) {
        size_t start = at;
        const bd_lexeme *token = find_added(&tokenizer->raw_tokens, text, &at);
        nd_string stretch = {text.bytes + start, at - start};
        if (strips_start)
            stretch = strip_start(stretch);
        read_stretch(&out, token && token->flags & BD_STRIPS_LEFT ? strip_end(stretch) : stretch);
        if (token) {
            emit_added(&out, token);
            at += token->size;
            strips_start = token->flags & BD_STRIPS_RIGHT;
        }
    }
    return out.count;
}

size_t bd_tokenize(const bd_tokenizer *tokenizer, nd_string text, int32_t *ids, size_t room, size_t enough)
{
    return encode(tokenizer, text, ids, 0, room, enough);
}

size_t bd_tokenize_end(const bd_tokenizer *tokenizer, nd_string text, int32_t *ids, size_t room)
{
    size_t count = encode(tokenizer, text, ids, 0, room, SIZE_MAX);
    return count <= room ? count : encode(tokenizer, text, ids, count - room, room, SIZE_MAX);
}
