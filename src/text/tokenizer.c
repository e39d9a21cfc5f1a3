#include "text/component.h"

enum {
    LOOKAHEAD = BD_LONGEST_ADDED_TOKEN + 4, /* a token, and the character behind it */
    WINDOW = 2 * (LOOKAHEAD + BD_NORMALIZER_SLACK),
};

static bool is_full(const bd_encoder *out)
{
    return out->count >= out->enough;
}

void bd_end_word(bd_encoder *out)
{
    if (out->word_length && !is_full(out))
        out->tokenizer->types[BD_MODEL]->tokenize(out);
    out->word_size = out->word_length = 0;
}

static void emit_added(bd_encoder *out, const bd_token *token)
{
    bd_end_word(out);
    if (!is_full(out))
        bd_emit(out, token->id);
}

/* Whether a token that is found at text[at] is to be read as one. */
static bool is_match(const bd_token *token, nd_string text, size_t at)
{
    if (token->flags & BD_SPLIT)
        return false;
    return !(token->flags & BD_SINGLE_WORD) ||
           !(bd_is_word_character(bd_last_character((nd_string){text.bytes, at}).code) ||
             bd_is_word_character(bd_first_character(bd_text_after(text, at + token->size)).code));
}

/* The first added token that begins from *at on and before `stop`, or NULL. *at becomes its place, or where
 * the search ended. No token is sought inside one that did not match. */
static const bd_token *find_added(const bd_vocab *tokens, nd_string text, size_t *at, size_t stop)
{
    while (*at < stop) {
        nd_string rest = bd_text_after(text, *at);
        const bd_token *token =
            tokens->longest[(uint8_t)*rest.bytes] ? bd_vocab_longest_prefix(tokens, rest) : NULL;
        if (token && is_match(token, text, *at))
            return token;
        *at += token ? token->size : 1;
    }
    return NULL;
}

/* Reads what lies between the added tokens of the raw text. The spaces beside a token of the normalized text
 * are not stripped, since BERT's pre-tokenizer drops them anyway. */
static void read_segment(bd_encoder *out, nd_string text)
{
    const bd_tokenizer *tokenizer = out->tokenizer;
    bd_normalizer normalizer = {tokenizer->settings[BD_NORMALIZER], text};
    char window[WINDOW];
    for (size_t at = 0, size = 0; normalizer.rest.size && !is_full(out);) {
        size_t done = at - BD_MIN(at, 4); /* is_match looks one character back */
        memmove(window, window + done, size -= done);
        at -= done;
        size += tokenizer->types[BD_NORMALIZER]->normalize(&normalizer, window + size, WINDOW - size);
        size_t stop = normalizer.rest.size ? size - BD_MIN(size, LOOKAHEAD) : size;
        while (stop > at && stop < size && !bd_utf8_length(window + stop, size - stop))
            stop--;
        while (at < stop && !is_full(out)) {
            size_t start = at;
            const bd_token *token =
                find_added(&tokenizer->normalized_tokens, (nd_string){window, size}, &at, stop);
            tokenizer->types[BD_PRE_TOKENIZER]->split(out, (nd_string){window + start, at - start});
            if (token) {
                emit_added(out, token);
                at += token->size;
            }
        }
    }
    bd_end_word(out);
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

static size_t encode(const bd_tokenizer *tokenizer, nd_string text, int32_t *ids, size_t first, size_t room,
                     size_t enough)
{
    char word[4 * BD_LONGEST_WORD];
    bd_encoder out = {
        .tokenizer = tokenizer, .ids = ids, .enough = enough, .first = first, .room = room, .word = word};
    bool strips_start = false;
    for (size_t at = 0; at < text.size && !is_full(&out);) {
        size_t start = at;
        const bd_token *token = find_added(&tokenizer->raw_tokens, text, &at, text.size);
        nd_string segment = {text.bytes + start, at - start};
        if (strips_start)
            segment = strip_start(segment);
        read_segment(&out, token && token->flags & BD_STRIPS_LEFT ? strip_end(segment) : segment);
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

bd_status bd_encode(const bd_tokenizer *tokenizer, nd_string text, bd_tokens *encoding, bd_error *err)
{
    if (encoding->places)
        return bd_fail(err, BD_UNSUPPORTED, "the tokenizer gives no offsets");
    encoding->count = encoding->keeps_end
                          ? bd_tokenize_end(tokenizer, text, encoding->ids, encoding->room)
                          : bd_tokenize(tokenizer, text, encoding->ids, encoding->room, encoding->enough);
    return BD_OK;
}

nd_string bd_token_text(const bd_tokenizer *tokenizer, int32_t id)
{
    const bd_vocab *vocabs[] = {&tokenizer->added_tokens, &tokenizer->vocabulary};
    for (size_t i = 0; i < BD_COUNT(vocabs); i++)
        for (const bd_token *slot = vocabs[i]->slots; slot < vocabs[i]->slots + vocabs[i]->slot_count; slot++)
            if (slot->size && slot->id == id)
                return (nd_string){vocabs[i]->text + slot->offset, slot->size};
    return bd_string("");
}

bool bd_token_is_special(const bd_tokenizer *tokenizer, int32_t id)
{
    const bd_token *token = bd_vocab_find(&tokenizer->added_tokens, bd_token_text(tokenizer, id));
    return token && !(token->flags & BD_NORMALIZED);
}

int32_t bd_tokenizer_unknown_id(const bd_tokenizer *tokenizer)
{
    const bd_token *token = bd_vocab_find(&tokenizer->vocabulary, bd_string("[UNK]"));
    return token ? token->id : -1;
}

bd_status bd_decode(BD_UNUSED const bd_tokenizer *tokenizer, BD_UNUSED const nd_string *tokens,
                    BD_UNUSED size_t count, BD_UNUSED char **out, BD_UNUSED size_t *size, bd_error *err)
{
    return bd_fail(err, BD_UNSUPPORTED, "the tokenizer has no decoder");
}
