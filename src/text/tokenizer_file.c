#include "base/json/tree.h"
#include "text/state.h"

enum {
    BERT_LONGEST_WORD = 100
};

static const cJSON *member(const cJSON *object, const char *key)
{
    return cJSON_GetObjectItemCaseSensitive(object, key);
}

/* "" if it is not a string. */
static const char *text_of(const cJSON *item)
{
    return cJSON_IsString(item) ? item->valuestring : "";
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

static bd_status read_vocabulary(bd_tokenizer *tokenizer, const cJSON *vocabulary, const char *prefix,
                                 bd_error *err)
{
    if (!cJSON_IsObject(vocabulary) || !prefix)
        return bd_fail(err, BD_INVALID, "expected \"vocab\" and \"continuing_subword_prefix\" in its model");
    size_t prefix_size = strlen(prefix);
    for (const cJSON *entry = vocabulary->child; entry; entry = entry->next) {
        int32_t id;
        BD_TRY(read_whole(entry, entry->string, &id, err));
        BD_TRY(bd_lexicon_add(&tokenizer->vocabulary, bd_string(entry->string), id, 0, err));
        if (strncmp(entry->string, prefix, prefix_size) == 0)
            BD_TRY(bd_lexicon_add(&tokenizer->continuations, bd_string(entry->string + prefix_size), id, 0,
                                  err));
        tokenizer->size = BD_MAX(tokenizer->size, (size_t)id + 1);
    }
    return BD_OK;
}

static bd_status read_model(bd_tokenizer *tokenizer, const cJSON *model, const bd_tokenizer_options *options,
                            bd_error *err)
{
    bool is_of_file = options->pipeline == BD_PIPELINE_OF_FILE;
    const char *prefix = is_of_file ? cJSON_GetStringValue(member(model, "continuing_subword_prefix")) : "##";
    BD_TRY(read_vocabulary(tokenizer, member(model, "vocab"), prefix, err));
    const char *unknown = is_of_file ? text_of(member(model, "unk_token")) : options->unknown_token;
    const bd_lexeme *entry = bd_lexicon_find(&tokenizer->vocabulary, bd_string(unknown));
    if (!entry)
        return bd_fail(err, BD_INVALID, "its unk_token \"%s\" is not in the vocabulary", unknown);
    tokenizer->unknown_id = entry->id;

    static const char key[] = "max_input_chars_per_word";
    int32_t longest = BERT_LONGEST_WORD;
    if (is_of_file)
        BD_TRY(read_whole(member(model, key), key, &longest, err));
    if (longest > BD_LONGEST_WORD)
        return bd_fail(err, BD_UNSUPPORTED, "its %s is %d, and batchd supports up to %d", key, longest,
                       BD_LONGEST_WORD);
    tokenizer->longest_word = (size_t)longest;
    return BD_OK;
}

static bd_status read_normalizer(bd_normal_form *form, const cJSON *root, const bd_tokenizer_options *options,
                                 bd_error *err)
{
    bool is_of_file = options->pipeline == BD_PIPELINE_OF_FILE;
    const cJSON *normalizer = is_of_file ? member(root, "normalizer") : NULL;
    bool has_one = !is_of_file || !is_kind(normalizer, "null");
    if (is_of_file && has_one)
        BD_TRY(expect_kind(root, "normalizer", "BertNormalizer", err));
    form->cleans = is_on(normalizer, "clean_text", has_one);
    form->isolates_chinese =
        bd_overridden(options->isolates_chinese, is_on(normalizer, "handle_chinese_chars", has_one));
    form->lowers = bd_overridden(options->lowers, is_on(normalizer, "lowercase", has_one));
    form->strips_accents =
        bd_overridden(options->strips_accents, is_on(normalizer, "strip_accents", form->lowers));
    form->lowers |= options->lowers_first;
    return BD_OK;
}

bd_added_token bd_added_token_read(const cJSON *item, bool is_special)
{
    is_special = is_on(item, "special", is_special);
    return (bd_added_token){
        .content = cJSON_GetStringValue(cJSON_IsString(item) ? item : member(item, "content")),
        .is_special = is_special,
        .is_normalized = is_on(item, "normalized", !is_special),
        .is_single_word = is_on(item, "single_word", false),
        .strips_left = is_on(item, "lstrip", false),
        .strips_right = is_on(item, "rstrip", false),
    };
}

static bd_status read_added_tokens(bd_tokenizer *tokenizer, const cJSON *root,
                                   const bd_tokenizer_options *options, bd_error *err)
{
    const cJSON *items = options->drops_added_tokens ? NULL : member(root, "added_tokens");
    size_t count = 0, most = (size_t)cJSON_GetArraySize(items) + options->added_token_count;
    BD_AUTO_FREE bd_added_token *tokens = calloc(most + 1, sizeof *tokens);
    if (!tokens)
        return bd_no_memory(err);
    for (const cJSON *item = items ? items->child : NULL; item; item = item->next) {
        tokens[count] = bd_added_token_read(item, false);
        if (!tokens[count++].content)
            return bd_fail(err, BD_INVALID, "expected a \"content\" in each of its added_tokens");
    }
    for (size_t i = 0; i < options->added_token_count; i++)
        tokens[count++] = options->added_tokens[i];
    int32_t next_id = cJSON_GetArraySize(member(member(root, "model"), "vocab"));
    return bd_tokenizer_add_tokens(tokenizer, tokens, count, next_id, options->splits_special_tokens, err);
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

/* MPNet frames a pair as RoBERTa does. */
static void set_templates(bd_tokenizer *tokenizer, int32_t cls, int32_t sep, bool is_bert)
{
    tokenizer->templates[BD_FRAME_SINGLE] = (bd_template){{{cls}, {BD_FIRST_TEXT}, {sep}}, 3};
    tokenizer->templates[BD_FRAME_PAIR] =
        is_bert ? (bd_template){{{cls}, {BD_FIRST_TEXT}, {sep}, {BD_SECOND_TEXT, 1}, {sep, 1}}, 5}
                : (bd_template){{{cls}, {BD_FIRST_TEXT}, {sep}, {sep}, {BD_SECOND_TEXT}, {sep}}, 6};
}

static bd_status read_post_processor(bd_tokenizer *tokenizer, const cJSON *root, bd_error *err)
{
    const cJSON *processor = member(root, "post_processor");
    bool is_bert = is_kind(processor, "BertProcessing");
    if (!is_bert && !is_kind(processor, "RobertaProcessing")) {
        BD_TRY(expect_kind(root, "post_processor", "TemplateProcessing", err));
        BD_TRY(read_template(tokenizer, processor, false, err));
        return read_template(tokenizer, processor, true, err);
    }
    int32_t cls, sep;
    BD_TRY(read_whole(cJSON_GetArrayItem(member(processor, "cls"), 1), "cls", &cls, err));
    BD_TRY(read_whole(cJSON_GetArrayItem(member(processor, "sep"), 1), "sep", &sep, err));
    set_templates(tokenizer, cls, sep, is_bert);
    return BD_OK;
}

static bd_status find_special(const bd_tokenizer *tokenizer, const char *content, int32_t *id, bd_error *err)
{
    const bd_lexeme *token = bd_lexicon_find(&tokenizer->added_tokens, bd_string(content));
    if (!token)
        return bd_fail(err, BD_INVALID, "it lacks the special token \"%s\"", content);
    *id = token->id;
    return BD_OK;
}

static bd_status make_templates(bd_tokenizer *tokenizer, const cJSON *root,
                                const bd_tokenizer_options *options, bd_error *err)
{
    tokenizer->templates[BD_FRAME_NONE] = (bd_template){{{BD_FIRST_TEXT}}, 1};
    if (options->pipeline == BD_PIPELINE_OF_FILE) {
        BD_TRY(read_post_processor(tokenizer, root, err));
    } else {
        int32_t cls, sep;
        BD_TRY(find_special(tokenizer, options->cls_token, &cls, err));
        BD_TRY(find_special(tokenizer, options->sep_token, &sep, err));
        set_templates(tokenizer, cls, sep, options->pipeline == BD_PIPELINE_BERT);
    }
    for (bd_frame frame = 0; frame < BD_FRAME_COUNT && options->omits_type_ids; frame++)
        for (size_t i = 0; i < tokenizer->templates[frame].count; i++)
            tokenizer->templates[frame].pieces[i].type_id = 0;
    return BD_OK;
}

static bd_status read_parts(bd_tokenizer *tokenizer, const cJSON *root, const bd_tokenizer_options *options,
                            bd_error *err)
{
    BD_TRY(expect_kind(root, "model", "WordPiece", err));
    BD_TRY(read_normalizer(&tokenizer->form, root, options, err));
    if (options->pipeline == BD_PIPELINE_OF_FILE)
        BD_TRY(expect_kind(root, "pre_tokenizer", "BertPreTokenizer", err));
    const char *direction = text_of(member(member(root, "truncation"), "direction"));
    tokenizer->truncates_left = bd_overridden(options->truncates_left, strcmp(direction, "Left") == 0);
    BD_TRY(read_model(tokenizer, member(root, "model"), options, err));
    BD_TRY(read_added_tokens(tokenizer, root, options, err));
    return make_templates(tokenizer, root, options, err);
}

bd_status bd_tokenizer_read(char *text, size_t size, const bd_tokenizer_options *options, bd_tokenizer **out,
                            bd_error *err)
{
    BD_AUTO(bd_tokenizer) tokenizer = calloc(1, sizeof *tokenizer);
    if (!tokenizer)
        return bd_no_memory(err);
    bd_json json = bd_json_open(text, size, err);
    BD_AUTO(cJSON) root = bd_json_tree(&json);
    if (bd_json_close(&json) != BD_OK)
        return json.status == BD_INVALID ? bd_error_prefix(err, "it is not valid JSON") : json.status;
    BD_TRY(read_parts(tokenizer, root, options, err));
    if (json.tree_has_zero)
        return bd_fail(err, BD_UNSUPPORTED,
                       "it has a token with U+0000 in it, which batchd does not support");
    *out = BD_TAKE(tokenizer);
    return BD_OK;
}

size_t bd_tokenizer_size(const bd_tokenizer *tokenizer)
{
    return tokenizer->size;
}

bool bd_tokenizer_truncates_left(const bd_tokenizer *tokenizer)
{
    return tokenizer->truncates_left;
}

void bd_tokenizer_free(bd_tokenizer *tokenizer)
{
    if (!tokenizer)
        return;
    bd_lexicon_release(&tokenizer->raw_tokens);
    bd_lexicon_release(&tokenizer->normalized_tokens);
    bd_lexicon_release(&tokenizer->added_tokens);
    bd_lexicon_release(&tokenizer->vocabulary);
    bd_lexicon_release(&tokenizer->continuations);
    free(tokenizer);
}
