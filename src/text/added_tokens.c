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

/* A filter that cuts a text at added tokens. */
typedef struct finder {
    bd_vocab tokens; /* by the text that they are sought in */
    bool strips_left;
} finder;

/* Both count from in->at. The spaces that a token strips to its right are still searched. */
typedef struct progress {
    size_t searched, stripped;
} progress;

/* Whether a token that is found at `at` is to be read as one. */
static bool is_match(const bd_token *token, const bd_stream *in, size_t at)
{
    if (token->flags & BD_SPLIT)
        return false;
    return !(token->flags & BD_SINGLE_WORD) ||
           !(bd_is_word_character(bd_last_character(bd_stream_part(in, 0, at)).code) ||
             bd_is_word_character(bd_stream_character(in, at + token->size).code));
}

/* Where the spaces before `at` begin; at least in->at. */
static size_t spaces_start(const bd_stream *in, size_t at)
{
    for (bd_character last; at > in->at; at -= last.size)
        if (last = bd_last_character(bd_stream_part(in, in->at, at)), !bd_is_space(last.code))
            return at;
    return in->at;
}

static size_t spaces_end(const bd_stream *in, size_t at)
{
    for (bd_character next; next = bd_stream_character(in, at), bd_is_space(next.code);)
        at += next.size;
    return at;
}

static void emit_added(bd_stream *in, const bd_token *token, size_t start, size_t end)
{
    bd_pass(in, start);
    bd_end_piece(in);
    if (start < end) {
        nd_string spelling = bd_stream_part(in, start, end);
        bd_emit(in->encoder, token->id, bd_span_of(in, start, end), &spelling);
        in->encoder->word++;
    }
    in->at = end;
}

/* No token is sought inside one that did not match. */
static void find_tokens(bd_stream *in, bool is_end)
{
    const finder *self = in->settings;
    progress *state = in->state;
    size_t at = in->at + state->searched, spaces = 0;
    in->at += state->stripped;
    size_t unsure = is_end ? 0 : self->tokens.longest_of_all, stop = in->size - BD_MIN(in->size, unsure);
    while (at < stop && !in->encoder->has_stopped) {
        const bd_token *token = self->tokens.longest[(uint8_t)in->bytes[at]]
                                    ? bd_vocab_longest_prefix(&self->tokens, bd_stream_part(in, at, in->size))
                                    : NULL;
        if (token && is_match(token, in, at)) {
            size_t end = at + token->size;
            if (token->flags & BD_STRIPS_RIGHT) {
                end = spaces = spaces_end(in, BD_MAX(end, spaces));
                if (end == in->size && !is_end)
                    break;
            }
            emit_added(in, token, token->flags & BD_STRIPS_LEFT ? spaces_start(in, at) : at, end);
        }
        at += token ? token->size : 1;
    }
    if (at < in->size)
        at = bd_character_start(in->bytes, at);
    bd_pass(in, self->strips_left && !is_end ? spaces_start(in, at) : at);
    size_t first = BD_MIN(at, in->at);
    *state = (progress){at - first, in->at - first};
    in->at = first;
}

static void release_finder(void *settings)
{
    bd_vocab_release(&((finder *)settings)->tokens);
}

static const bd_filter_type finder_type = {find_tokens, sizeof(finder), sizeof(progress), release_finder};

bd_status bd_added_tokens_begin(bd_builder *builder)
{
    return bd_add_filter(builder, &finder_type, &(finder){0});
}

typedef struct collected {
    char bytes[BD_LONGEST_ADDED_TOKEN];
    size_t size; /* may be more */
} collected;

static void collect(bd_stream *in, BD_UNUSED bool is_end)
{
    collected *out = *(collected *const *)in->settings;
    size_t size = in->size - in->at;
    if (out->size + size <= sizeof out->bytes)
        memcpy(out->bytes + out->size, in->bytes + in->at, size);
    else
        in->encoder->has_stopped = true;
    out->size += size;
    in->at = in->size;
}

/* The normalizer's filters are those between the two finders. */
static bd_status normalize(const bd_builder *builder, nd_string text, collected *out)
{
    static const bd_filter_type collector = {collect};
    const bd_tokenizer *tokenizer = builder->tokenizer;
    bd_filter filters[BD_MOST_FILTERS];
    size_t count = tokenizer->filter_count - 1;
    memcpy(filters, tokenizer->filters + 1, count * sizeof *filters);
    filters[count - 1] = (bd_filter){&collector, (void *)&out};
    return bd_run_filters(&(bd_token_encoder){tokenizer, &(bd_tokens){0}, text, .err = builder->err}, filters,
                          count);
}

static bd_status make_findable(bd_builder *builder, nd_string content, const bd_token *token)
{
    bd_tokenizer *tokenizer = builder->tokenizer;
    finder *self = tokenizer->filters[0].settings;
    collected normalized = {0};
    if (token->flags & BD_NORMALIZED) {
        BD_TRY(normalize(builder, content, &normalized));
        content = (nd_string){normalized.bytes, normalized.size};
        self = bd_last_settings(builder);
    }
    if (content.size > BD_LONGEST_ADDED_TOKEN)
        return bd_fail(builder->err, BD_UNSUPPORTED,
                       "its added token %d is longer than the %d bytes that batchd supports", token->id,
                       BD_LONGEST_ADDED_TOKEN);
    tokenizer->size = BD_MAX(tokenizer->size, (size_t)token->id + 1);
    self->strips_left |= (token->flags & BD_STRIPS_LEFT) != 0;
    BD_TRY(bd_vocab_add(&tokenizer->added_spellings, content, token->id, token->flags, builder->err));
    return bd_vocab_add(&self->tokens, content, token->id, token->flags, builder->err);
}

static unsigned flags_of(const bd_added_token *token, bool splits_special)
{
    return (token->is_single_word ? BD_SINGLE_WORD : 0U) | (token->strips_left ? BD_STRIPS_LEFT : 0U) |
           (token->strips_right ? BD_STRIPS_RIGHT : 0U) | (token->is_normalized ? BD_NORMALIZED : 0U) |
           (token->is_special ? BD_SPECIAL : 0U) | (token->is_special && splits_special ? BD_SPLIT : 0U);
}

static bd_status add_token(bd_builder *builder, const bd_added_token *token, int32_t *next_id)
{
    bd_vocab *added = &builder->tokenizer->added_tokens;
    if (!token->content)
        return bd_fail(builder->err, BD_INVALID, "expected a \"content\" in each of its added_tokens");
    nd_string content = bd_string(token->content);
    if (!content.size || (token->is_fallback && bd_vocab_find(added, content)))
        return BD_OK;
    const bd_token *known = bd_find_token(builder->tokenizer, token->content);
    return bd_vocab_add(added, content, known ? known->id : (*next_id)++,
                        flags_of(token, builder->options->splits_special_tokens), builder->err);
}

bd_status bd_added_tokens_read(bd_builder *builder, const cJSON *items)
{
    bd_tokenizer *tokenizer = builder->tokenizer;
    BD_TRY(bd_add_filter(builder, &finder_type, &(finder){0}));
    int32_t next_id =
        (int32_t)(builder->scores ? tokenizer->vocabulary.count : tokenizer->vocabulary.distinct);
    BD_JSON_EACH (item, items) {
        bd_added_token token = bd_added_token_read(item, false);
        BD_TRY(add_token(builder, &token, &next_id));
    }
    for (size_t i = 0; i < builder->options->added_token_count; i++)
        BD_TRY(add_token(builder, &builder->options->added_tokens[i], &next_id));
    bd_vocab *added = &tokenizer->added_tokens;
    for (size_t i = 0; i < added->count; i++) {
        nd_string content = bd_vocab_text(added, &added->tokens[i]);
        BD_TRY(make_findable(builder, content, bd_vocab_find(added, content)));
    }
    return bd_vocab_index(&tokenizer->added_spellings, builder->err);
}
