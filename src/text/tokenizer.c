#include "text/component.h"

/* Counts the spaces at one end of a token, in either spelling. */
static size_t count_spaces(nd_string token, bool at_end)
{
    for (size_t count = 0;; count++) {
        bd_character next = at_end ? bd_last_character(token) : bd_first_character(token);
        if (!bd_is_space(next.code) && next.code != bd_byte_to_character(' '))
            return count;
        token = at_end ? (nd_string){token.bytes, token.size - next.size} : bd_text_after(token, next.size);
    }
}

/* Takes a character off the span for each space at an end of the token. */
static bd_span trim(const bd_token_encoder *encoder, bd_span span, nd_string token, bool spares_prefix)
{
    size_t leading = count_spaces(token, false), trailing = count_spaces(token, true);
    if (spares_prefix && leading == 1 && (encoder->out->count == 0 || span.start == 0))
        leading = 0;
    for (; leading && span.start < span.end; leading--)
        span.start += (uint32_t)bd_first_character(bd_text_after(encoder->text, span.start)).size;
    uint32_t end = span.end;
    for (; trailing && end; trailing--)
        end -= (uint32_t)bd_last_character((nd_string){encoder->text.bytes, end}).size;
    return (bd_span){span.start, trailing ? span.end : BD_MAX(end, span.start)};
}

/* The last tokens are kept in a ring. */
void bd_emit(bd_token_encoder *encoder, int32_t id, bd_span span, const nd_string *spelling)
{
    const bd_tokenizer *tokenizer = encoder->tokenizer;
    bd_tokens *out = encoder->out;
    if (encoder->has_stopped)
        return;
    size_t place = out->keeps_end && out->room ? out->count % out->room : out->count;
    if (place < out->room)
        out->ids[place] = id;
    if (place < out->room && out->places) {
        for (size_t i = 0; i < tokenizer->trim_count; i++)
            span = trim(encoder, span, spelling ? *spelling : bd_token_text(tokenizer, id),
                        tokenizer->spares_prefix[i]);
        out->places[place] = (bd_token_place){span.start, span.end, encoder->word};
    }
    encoder->has_stopped = ++out->count >= out->enough && !out->keeps_end;
}

static void reverse(bd_tokens *tokens, size_t start, size_t end)
{
    for (; start + 1 < end; start++, end--) {
        int32_t id = tokens->ids[start];
        tokens->ids[start] = tokens->ids[end - 1];
        tokens->ids[end - 1] = id;
        if (tokens->places) {
            bd_token_place place = tokens->places[start];
            tokens->places[start] = tokens->places[end - 1];
            tokens->places[end - 1] = place;
        }
    }
}

bd_status bd_encode(const bd_tokenizer *tokenizer, nd_string text, bd_tokens *tokens, bd_error *err)
{
    tokens->count = 0;
    bd_token_encoder encoder = {tokenizer, tokens, text,
                                .has_spans = tokens->places || tokenizer->needs_spans, .err = err};
    BD_TRY(bd_run_filters(&encoder, tokenizer->filters, tokenizer->filter_count));
    if (tokens->keeps_end && tokens->room && tokens->count > tokens->room) {
        size_t oldest = tokens->count % tokens->room;
        reverse(tokens, 0, oldest);
        reverse(tokens, oldest, tokens->room);
        reverse(tokens, 0, tokens->room);
    }
    return BD_OK;
}

const bd_token *bd_find_token(const bd_tokenizer *tokenizer, const char *content)
{
    const bd_token *added = bd_vocab_find(&tokenizer->added_tokens, bd_string(content));
    return added ? added : bd_vocab_find(&tokenizer->vocabulary, bd_string(content));
}

nd_string bd_token_text(const bd_tokenizer *tokenizer, int32_t id)
{
    const bd_token *token = bd_vocab_find_id(&tokenizer->added_spellings, id);
    if (token)
        return bd_vocab_text(&tokenizer->added_spellings, token);
    token = bd_vocab_find_id(&tokenizer->vocabulary, id);
    return token ? bd_vocab_text(&tokenizer->vocabulary, token) : bd_string("");
}

bool bd_token_is_special(const bd_tokenizer *tokenizer, int32_t id)
{
    const bd_token *token = bd_vocab_find_id(&tokenizer->added_spellings, id);
    return token && token->flags & BD_SPECIAL;
}

int32_t bd_tokenizer_unknown_id(const bd_tokenizer *tokenizer)
{
    return tokenizer->unknown_id;
}

size_t bd_tokenizer_size(const bd_tokenizer *tokenizer)
{
    return tokenizer->size;
}

size_t bd_tokenizer_footprint(const bd_tokenizer *tokenizer)
{
    return bd_vocab_footprint(&tokenizer->vocabulary) + 3 * bd_vocab_footprint(&tokenizer->added_tokens) +
           tokenizer->table_bytes;
}

bool bd_tokenizer_truncates_left(const bd_tokenizer *tokenizer)
{
    return tokenizer->truncates_left;
}
