#include "text/component.h"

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
    const cJSON *text = bd_json_member(item, "Sequence"),
                *fields = text ? text : bd_json_member(item, "SpecialToken");
    const char *name = bd_json_text(fields, "id");
    bd_piece piece = {.id = strcmp(name, "A") == 0 ? BD_FIRST_TEXT : BD_SECOND_TEXT};
    BD_TRY(bd_json_whole(bd_json_member(fields, "type_id"), "type_id", &piece.type_id, err));
    if (text)
        return add_piece(template, piece, err);
    const cJSON *ids = bd_json_member(bd_json_member(specials, name), "ids");
    if (!cJSON_IsArray(ids))
        return bd_fail(err, BD_INVALID, "its template's \"%s\" is not among the special_tokens", name);
    BD_JSON_EACH (id, ids) {
        BD_TRY(bd_json_whole(id, name, &piece.id, err));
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
    bd_template *template = &tokenizer->templates[is_pair ? BD_TEXT_PAIR : BD_SINGLE_TEXT];
    const char *key = is_pair ? "pair" : "single";
    BD_JSON_EACH (item, bd_json_member(processor, key))
        BD_TRY(read_piece(template, item, bd_json_member(processor, "special_tokens"), err));
    if (count_pieces(template, BD_FIRST_TEXT) != 1 || count_pieces(template, BD_SECOND_TEXT) != is_pair)
        return bd_fail(err, BD_UNSUPPORTED, "its \"%s\" template does not hold each text once", key);
    if (template->count == 1U + is_pair)
        return bd_fail(err, BD_UNSUPPORTED, "its \"%s\" template has no special token", key);
    return BD_OK;
}

/* MPNet's template for a pair is RoBERTa's. */
static void set_templates(bd_tokenizer *tokenizer, int32_t cls, int32_t sep, bool is_bert)
{
    tokenizer->templates[BD_SINGLE_TEXT] = (bd_template){{{cls}, {BD_FIRST_TEXT}, {sep}}, 3};
    tokenizer->templates[BD_TEXT_PAIR] =
        is_bert ? (bd_template){{{cls}, {BD_FIRST_TEXT}, {sep}, {BD_SECOND_TEXT, 1}, {sep, 1}}, 5}
                : (bd_template){{{cls}, {BD_FIRST_TEXT}, {sep}, {sep}, {BD_SECOND_TEXT}, {sep}}, 6};
}

static bd_status read_processor(bd_tokenizer *tokenizer, const cJSON *processor, bd_error *err)
{
    const char *type = bd_json_text(processor, "type");
    if (strcmp(type, "TemplateProcessing") == 0) {
        BD_TRY(read_template(tokenizer, processor, false, err));
        return read_template(tokenizer, processor, true, err);
    }
    int32_t cls, sep;
    BD_TRY(bd_json_whole(cJSON_GetArrayItem(bd_json_member(processor, "cls"), 1), "cls", &cls, err));
    BD_TRY(bd_json_whole(cJSON_GetArrayItem(bd_json_member(processor, "sep"), 1), "sep", &sep, err));
    set_templates(tokenizer, cls, sep, strcmp(type, "BertProcessing") == 0);
    return BD_OK;
}

static bd_status find_special(const bd_tokenizer *tokenizer, const char *content, int32_t *id, bd_error *err)
{
    const bd_token *token = bd_vocab_find(&tokenizer->added_tokens, bd_string(content));
    if (!token)
        return bd_fail(err, BD_INVALID, "it lacks the special token \"%s\"", content);
    *id = token->id;
    return BD_OK;
}

static bd_status make_templates(bd_tokenizer *tokenizer, const cJSON *json,
                                const bd_tokenizer_options *options, bd_error *err)
{
    if (options->pipeline == BD_PIPELINE_OF_FILE) {
        BD_TRY(read_processor(tokenizer, json, err));
    } else {
        int32_t cls, sep;
        BD_TRY(find_special(tokenizer, options->cls_token, &cls, err));
        BD_TRY(find_special(tokenizer, options->sep_token, &sep, err));
        set_templates(tokenizer, cls, sep, options->pipeline == BD_PIPELINE_BERT);
    }
    for (bd_sequence_kind kind = 0; kind < BD_SEQUENCE_KINDS && options->omits_type_ids; kind++)
        for (size_t i = 0; i < tokenizer->templates[kind].count; i++)
            tokenizer->templates[kind].pieces[i].type_id = 0;
    return BD_OK;
}

const bd_component_type bd_template_processor = {
    BD_POST_PROCESSOR, {"TemplateProcessing", "BertProcessing", "RobertaProcessing"}, .read = make_templates};
