#include <cJSON.h>
#include <string.h>

#include "text/state.h"

static const cJSON *member(const cJSON *object, const char *key)
{
    return cJSON_GetObjectItemCaseSensitive(object, key);
}

/* "" if it is not a string. */
static const char *text_of(const cJSON *item)
{
    return cJSON_IsString(item) ? item->valuestring : "";
}

static nd_string counted(const char *text)
{
    return (nd_string){text, strlen(text)};
}

static bool is_on(const cJSON *object, const char *key, bool otherwise)
{
    const cJSON *item = member(object, key);
    return cJSON_IsBool(item) ? cJSON_IsTrue(item) : otherwise;
}

static bd_status read_whole(const cJSON *item, const char *what, int32_t *out, bd_error *err)
{
    if (!cJSON_IsNumber(item) || item->valueint < 0 || item->valueint != item->valuedouble)
        return bd_fail(err, BD_INVALID, "expected a whole number for \"%s\"", what);
    *out = item->valueint;
    return BD_OK;
}

static const char *kind_of(const cJSON *part)
{
    if (!part || cJSON_IsNull(part))
        return "null";
    if (*text_of(member(part, "type")))
        return text_of(member(part, "type"));
    /* Old files leave the model's kind to be told by its members. */
    if (!member(part, "vocab"))
        return "of no known kind";
    if (member(part, "merges"))
        return "BPE";
    if (cJSON_IsArray(member(part, "vocab")))
        return "Unigram";
    return member(part, "continuing_subword_prefix") ? "WordPiece" : "WordLevel";
}

static bool is_kind(const cJSON *part, const char *kind)
{
    return strcmp(kind_of(part), kind) == 0;
}

static bd_status expect_kind(const cJSON *root, const char *key, const char *kind, bd_error *err)
{
    if (is_kind(member(root, key), kind))
        return BD_OK;
    return bd_fail(err, BD_UNSUPPORTED, "its %s is %s, and batchd supports %s", key,
                   kind_of(member(root, key)), kind);
}

static bd_status read_vocabulary(bd_tokenizer *tokenizer, const cJSON *model, bd_error *err)
{
    const cJSON *vocabulary = member(model, "vocab"), *prefix = member(model, "continuing_subword_prefix");
    if (!cJSON_IsObject(vocabulary) || !cJSON_IsString(prefix))
        return bd_fail(err, BD_INVALID, "expected \"vocab\" and \"continuing_subword_prefix\" in its model");
    size_t prefix_size = strlen(prefix->valuestring);
    for (const cJSON *entry = vocabulary->child; entry; entry = entry->next) {
        int32_t id;
        BD_TRY(read_whole(entry, entry->string, &id, err));
        BD_TRY(bd_lexicon_add(&tokenizer->vocabulary, counted(entry->string), id, 0, err));
        if (strncmp(entry->string, prefix->valuestring, prefix_size) == 0)
            BD_TRY(
                bd_lexicon_add(&tokenizer->continuations, counted(entry->string + prefix_size), id, 0, err));
        tokenizer->size = BD_MAX(tokenizer->size, (size_t)id + 1);
    }
    return BD_OK;
}

static bd_status read_model(bd_tokenizer *tokenizer, const cJSON *model, bd_error *err)
{
    BD_TRY(read_vocabulary(tokenizer, model, err));
    const char *unknown = text_of(member(model, "unk_token"));
    const bd_lexeme *entry = bd_lexicon_find(&tokenizer->vocabulary, counted(unknown));
    if (!entry)
        return bd_fail(err, BD_INVALID, "its unk_token \"%s\" is not in the vocabulary", unknown);
    tokenizer->unknown_id = entry->id;

    static const char key[] = "max_input_chars_per_word";
    int32_t longest;
    BD_TRY(read_whole(member(model, key), key, &longest, err));
    if (longest > BD_LONGEST_WORD)
        return bd_fail(err, BD_UNSUPPORTED, "its %s is %d, and batchd supports up to %d", key, longest,
                       BD_LONGEST_WORD);
    tokenizer->longest_word = (size_t)longest;
    return BD_OK;
}

static bd_status read_normalizer(bd_normal_form *form, const cJSON *root, bd_error *err)
{
    const cJSON *normalizer = member(root, "normalizer");
    if (is_kind(normalizer, "null"))
        return BD_OK;
    BD_TRY(expect_kind(root, "normalizer", "BertNormalizer", err));
    form->cleans = is_on(normalizer, "clean_text", true);
    form->isolates_chinese = is_on(normalizer, "handle_chinese_chars", true);
    form->lowers = is_on(normalizer, "lowercase", true);
    form->strips_accents = is_on(normalizer, "strip_accents", form->lowers);
    return BD_OK;
}

static bd_status add_token(bd_tokenizer *tokenizer, const cJSON *token, nd_string content, int32_t id,
                           bd_error *err)
{
    bd_lexicon *lexicon = &tokenizer->raw_tokens;
    char normalized[BD_LONGEST_ADDED_TOKEN + 2 * BD_NORMALIZER_SLACK];
    if (is_on(token, "normalized", true)) {
        bd_normalizer normalizer = {.form = tokenizer->form, .rest = content};
        content = (nd_string){normalized, bd_normalize(&normalizer, normalized, sizeof normalized)};
        lexicon = &tokenizer->normalized_tokens;
    }
    if (content.size > BD_LONGEST_ADDED_TOKEN)
        return bd_fail(err, BD_UNSUPPORTED,
                       "its added token %d is longer than the %d bytes that batchd supports", id,
                       BD_LONGEST_ADDED_TOKEN);
    unsigned flags = (is_on(token, "single_word", false) ? BD_SINGLE_WORD : 0U) |
                     (is_on(token, "lstrip", false) ? BD_STRIPS_LEFT : 0U) |
                     (is_on(token, "rstrip", false) ? BD_STRIPS_RIGHT : 0U);
    tokenizer->size = BD_MAX(tokenizer->size, (size_t)id + 1);
    return bd_lexicon_add(lexicon, content, id, flags, err);
}

/* Like `tokenizers`, it ignores the ids in the file: tokens that the vocabulary lacks are numbered on. */
static bd_status read_added_tokens(bd_tokenizer *tokenizer, const cJSON *root, bd_error *err)
{
    const cJSON *tokens = member(root, "added_tokens");
    int32_t next_id = cJSON_GetArraySize(member(member(root, "model"), "vocab"));
    for (const cJSON *token = tokens ? tokens->child : NULL; token; token = token->next) {
        if (!cJSON_IsString(member(token, "content")))
            return bd_fail(err, BD_INVALID, "expected a \"content\" in each of its added_tokens");
        nd_string content = counted(text_of(member(token, "content")));
        const bd_lexeme *known = bd_lexicon_find(&tokenizer->vocabulary, content);
        if (content.size)
            BD_TRY(add_token(tokenizer, token, content, known ? known->id : next_id++, err));
    }
    return BD_OK;
}

static bd_status add_piece(bd_template *template, bd_piece piece, bd_error *err)
{
    if (template->count == BD_LONGEST_TEMPLATE)
        return bd_fail(err, BD_UNSUPPORTED, "its template has more than the %d tokens that batchd supports",
                       BD_LONGEST_TEMPLATE);
    template->pieces[template->count++] = piece;
    return BD_OK;
}

static bd_status read_piece(bd_template *template, const cJSON *item, const cJSON *specials, bd_error *err)
{
    const cJSON *text = member(item, "Sequence"), *fields = text ? text : member(item, "SpecialToken");
    const char *name = text_of(member(fields, "id"));
    bd_piece piece = {.id = strcmp(name, "A") == 0 ? BD_FIRST_TEXT : BD_SECOND_TEXT};
    BD_TRY(read_whole(member(fields, "type_id"), "type_id", &piece.type_id, err));
    if (text)
        return add_piece(template, piece, err);
    const cJSON *ids = member(member(specials, name), "ids");
    if (!cJSON_IsArray(ids))
        return bd_fail(err, BD_INVALID, "its template's \"%s\" is not among the special_tokens", name);
    for (const cJSON *id = ids->child; id; id = id->next) {
        BD_TRY(read_whole(id, name, &piece.id, err));
        BD_TRY(add_piece(template, piece, err));
    }
    return BD_OK;
}

static size_t count_pieces(const bd_template *template, int32_t id)
{
    size_t count = 0;
    for (size_t i = 0; i < template->count; i++)
        count += template->pieces[i].id == id;
    return count;
}

static bd_status read_template(bd_tokenizer *tokenizer, const cJSON *processor, bool is_pair, bd_error *err)
{
    bd_template *template = &tokenizer->templates[is_pair ? BD_FRAME_PAIR : BD_FRAME_SINGLE];
    const char *key = is_pair ? "pair" : "single";
    const cJSON *items = member(processor, key);
    for (const cJSON *item = items ? items->child : NULL; item; item = item->next)
        BD_TRY(read_piece(template, item, member(processor, "special_tokens"), err));
    if (count_pieces(template, BD_FIRST_TEXT) != 1 || count_pieces(template, BD_SECOND_TEXT) != is_pair)
        return bd_fail(err, BD_UNSUPPORTED, "its \"%s\" template does not hold each text once", key);
    if (template->count == 1U + is_pair)
        return bd_fail(err, BD_UNSUPPORTED, "its \"%s\" template has no special token", key);
    return BD_OK;
}

static bd_status read_post_processor(bd_tokenizer *tokenizer, const cJSON *root, bd_error *err)
{
    const cJSON *processor = member(root, "post_processor");
    tokenizer->templates[BD_FRAME_NONE] = (bd_template){{{BD_FIRST_TEXT}}, 1};
    bool is_bert = is_kind(processor, "BertProcessing");
    if (!is_bert && !is_kind(processor, "RobertaProcessing")) { /* which MPNet puts on WordPiece */
        BD_TRY(expect_kind(root, "post_processor", "TemplateProcessing", err));
        BD_TRY(read_template(tokenizer, processor, false, err));
        return read_template(tokenizer, processor, true, err);
    }
    int32_t cls, sep;
    BD_TRY(read_whole(cJSON_GetArrayItem(member(processor, "cls"), 1), "cls", &cls, err));
    BD_TRY(read_whole(cJSON_GetArrayItem(member(processor, "sep"), 1), "sep", &sep, err));
    tokenizer->templates[BD_FRAME_SINGLE] = (bd_template){{{cls}, {BD_FIRST_TEXT}, {sep}}, 3};
    tokenizer->templates[BD_FRAME_PAIR] =
        is_bert ? (bd_template){{{cls}, {BD_FIRST_TEXT}, {sep}, {BD_SECOND_TEXT, 1}, {sep, 1}}, 5}
                : (bd_template){{{cls}, {BD_FIRST_TEXT}, {sep}, {sep}, {BD_SECOND_TEXT}, {sep}}, 6};
    return BD_OK;
}

static bd_status read_parts(bd_tokenizer *tokenizer, const cJSON *root, bool lowers, bd_error *err)
{
    BD_TRY(expect_kind(root, "model", "WordPiece", err));
    BD_TRY(read_normalizer(&tokenizer->form, root, err));
    tokenizer->form.lowers |= lowers;
    BD_TRY(expect_kind(root, "pre_tokenizer", "BertPreTokenizer", err));
    BD_TRY(read_post_processor(tokenizer, root, err));
    if (strcmp(text_of(member(member(root, "truncation"), "direction")), "Left") == 0)
        return bd_fail(err, BD_UNSUPPORTED, "its truncation direction is Left, and batchd supports Right");
    BD_TRY(read_model(tokenizer, member(root, "model"), err));
    return read_added_tokens(tokenizer, root, err);
}

bd_status bd_tokenizer_read(nd_string json, bool lowers, bd_tokenizer **out, bd_error *err)
{
    BD_AUTO(bd_tokenizer) tokenizer = calloc(1, sizeof *tokenizer);
    if (!tokenizer)
        return bd_no_memory(err);
    const char *end = json.bytes;
    cJSON *root = cJSON_ParseWithLengthOpts(json.bytes, json.size, &end, false);
    if (!root)
        return bd_fail(err, BD_INVALID, "it is not valid JSON at byte %td", end - json.bytes);
    bd_status status = read_parts(tokenizer, root, lowers, err);
    cJSON_Delete(root);
    BD_TRY(status);
    /* cJSON would end the token there, and so put it in the place of another. */
    if (memmem(json.bytes, json.size, "\\u0000", strlen("\\u0000")))
        return bd_fail(err, BD_UNSUPPORTED,
                       "it has a token with U+0000 in it, which batchd does not support");
    *out = BD_TAKE(tokenizer);
    return BD_OK;
}

size_t bd_tokenizer_size(const bd_tokenizer *tokenizer)
{
    return tokenizer->size;
}

void bd_tokenizer_free(bd_tokenizer *tokenizer)
{
    if (!tokenizer)
        return;
    bd_lexicon_release(&tokenizer->raw_tokens);
    bd_lexicon_release(&tokenizer->normalized_tokens);
    bd_lexicon_release(&tokenizer->vocabulary);
    bd_lexicon_release(&tokenizer->continuations);
    free(tokenizer);
}
