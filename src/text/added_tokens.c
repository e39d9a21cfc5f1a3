#include <string.h>

#include "text/state.h"

static nd_string content_of(const bd_added_token *token)
{
    return (nd_string){token->content, strlen(token->content)};
}

static unsigned flags_of(const bd_added_token *token, bool splits_special)
{
    return (token->is_single_word ? BD_SINGLE_WORD : 0U) | (token->strips_left ? BD_STRIPS_LEFT : 0U) |
           (token->strips_right ? BD_STRIPS_RIGHT : 0U) | (token->is_normalized ? BD_NORMALIZED : 0U) |
           (token->is_special && splits_special ? BD_SPLIT : 0U);
}

static bd_status make_findable(bd_tokenizer *tokenizer, nd_string content, const bd_lexeme *token,
                               bd_error *err)
{
    bd_lexicon *lexicon = &tokenizer->raw_tokens;
    char normalized[BD_LONGEST_ADDED_TOKEN + 2 * BD_NORMALIZER_SLACK];
    if (token->flags & BD_NORMALIZED) {
        bd_normalizer normalizer = {.form = tokenizer->form, .rest = content};
        content = (nd_string){normalized, bd_normalize(&normalizer, normalized, sizeof normalized)};
        lexicon = &tokenizer->normalized_tokens;
    }
    if (content.size > BD_LONGEST_ADDED_TOKEN)
        return bd_fail(err, BD_UNSUPPORTED,
                       "its added token %d is longer than the %d bytes that batchd supports", token->id,
                       BD_LONGEST_ADDED_TOKEN);
    tokenizer->size = BD_MAX(tokenizer->size, (size_t)token->id + 1);
    return bd_lexicon_add(lexicon, content, token->id, token->flags, err);
}

bd_status bd_tokenizer_add_tokens(bd_tokenizer *tokenizer, const bd_added_token *tokens, size_t count,
                                  int32_t next_id, bool splits_special, bd_error *err)
{
    for (const bd_added_token *token = tokens; token < tokens + count; token++) {
        nd_string content = content_of(token);
        const bd_lexeme *earlier = bd_lexicon_find(&tokenizer->added_tokens, content);
        const bd_lexeme *known = earlier ? earlier : bd_lexicon_find(&tokenizer->vocabulary, content);
        if (content.size && !(earlier && token->is_fallback))
            BD_TRY(bd_lexicon_add(&tokenizer->added_tokens, content, known ? known->id : next_id++,
                                  flags_of(token, splits_special), err));
    }
    for (const bd_added_token *token = tokens; token < tokens + count; token++) {
        const bd_lexeme *settled = bd_lexicon_find(&tokenizer->added_tokens, content_of(token));
        if (settled)
            BD_TRY(make_findable(tokenizer, content_of(token), settled, err));
    }
    return BD_OK;
}
