#include "text/component.h"

bd_added_token bd_added_token_read(const cJSON *item, bool is_special)
{
    is_special = bd_json_flag(item, "special", is_special);
    return (bd_added_token){
        .content = cJSON_GetStringValue(cJSON_IsString(item) ? item : bd_json_member(item, "content")),
        .is_special = is_special,
        .is_normalized = bd_json_flag(item, "normalized", !is_special),
        .is_single_word = bd_json_flag(item, "single_word", false),
        .strips_left = bd_json_flag(item, "lstrip", false),
        .strips_right = bd_json_flag(item, "rstrip", false),
    };
}

static unsigned flags_of(const bd_added_token *token, bool splits_special)
{
    return (token->is_single_word ? BD_SINGLE_WORD : 0U) | (token->strips_left ? BD_STRIPS_LEFT : 0U) |
           (token->strips_right ? BD_STRIPS_RIGHT : 0U) | (token->is_normalized ? BD_NORMALIZED : 0U) |
           (token->is_special && splits_special ? BD_SPLIT : 0U);
}

static bd_status make_findable(bd_tokenizer *tokenizer, nd_string content, const bd_token *token,
                               bd_error *err)
{
    bd_vocab *vocab = &tokenizer->raw_tokens;
    char normalized[BD_LONGEST_ADDED_TOKEN + 2 * BD_NORMALIZER_SLACK];
    if (token->flags & BD_NORMALIZED) {
        bd_normalizer normalizer = {tokenizer->settings[BD_NORMALIZER], content};
        content = (nd_string){normalized, tokenizer->types[BD_NORMALIZER]->normalize(&normalizer, normalized,
                                                                                     sizeof normalized)};
        vocab = &tokenizer->normalized_tokens;
    }
    if (content.size > BD_LONGEST_ADDED_TOKEN)
        return bd_fail(err, BD_UNSUPPORTED,
                       "its added token %d is longer than the %d bytes that batchd supports", token->id,
                       BD_LONGEST_ADDED_TOKEN);
    tokenizer->size = BD_MAX(tokenizer->size, (size_t)token->id + 1);
    return bd_vocab_add(vocab, content, token->id, token->flags, err);
}

bd_status bd_added_tokens_read(bd_tokenizer *tokenizer, const cJSON *items,
                               const bd_tokenizer_options *options, bd_error *err)
{
    size_t count = 0, most = (size_t)cJSON_GetArraySize(items) + options->added_token_count;
    BD_AUTO_FREE bd_added_token *tokens = calloc(most + 1, sizeof *tokens);
    if (!tokens)
        return bd_no_memory(err);
    BD_JSON_EACH (item, items) {
        tokens[count] = bd_added_token_read(item, false);
        if (!tokens[count++].content)
            return bd_fail(err, BD_INVALID, "expected a \"content\" in each of its added_tokens");
    }
    for (size_t i = 0; i < options->added_token_count; i++)
        tokens[count++] = options->added_tokens[i];

    for (const bd_added_token *token = tokens; token < tokens + count; token++) {
        nd_string content = bd_string(token->content);
        const bd_token *earlier = bd_vocab_find(&tokenizer->added_tokens, content);
        const bd_token *known = earlier ? earlier : bd_vocab_find(&tokenizer->vocabulary, content);
        if (content.size && !(earlier && token->is_fallback))
            BD_TRY(bd_vocab_add(&tokenizer->added_tokens, content, known ? known->id : tokenizer->next_id++,
                                flags_of(token, options->splits_special_tokens), err));
    }
    for (const bd_added_token *token = tokens; token < tokens + count; token++) {
        const bd_token *settled = bd_vocab_find(&tokenizer->added_tokens, bd_string(token->content));
        if (settled)
            BD_TRY(make_findable(tokenizer, bd_string(token->content), settled, err));
    }
    return BD_OK;
}
