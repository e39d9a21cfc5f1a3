#include "text/component.h"

static bd_status add_piece(bd_template *template, bd_piece piece, bd_error *err)
{
    if (template->count == BD_LONGEST_TEMPLATE)
        return bd_fail(err, BD_UNSUPPORTED, "its template has more than the %d tokens that batchd supports",
                       BD_LONGEST_TEMPLATE);
    template->pieces[template->count++] = piece;
    return BD_OK;
}

/* Finds the id by the token's content if the file gives none. */
static bd_status read_id(const bd_builder *builder, const cJSON *id, const char *content, int32_t *out)
{
    if (id)
        return bd_json_whole(id, content, out, builder->err);
    const bd_token *token = bd_find_token(builder->tokenizer, content);
    if (!token)
        return bd_fail(builder->err, BD_INVALID, "it lacks the special token \"%s\"", content);
    *out = token->id;
    return BD_OK;
}

static bd_status read_piece(const bd_builder *builder, const cJSON *item, const cJSON *specials,
                            bd_template *template)
{
    bd_error *err = builder->err;
    const cJSON *text = bd_json_member(item, "Sequence"),
                *fields = text ? text : bd_json_member(item, "SpecialToken");
    const char *name = bd_json_text(fields, "id");
    bd_piece piece = {.id = strcmp(name, "A") == 0 ? BD_FIRST_TEXT : BD_SECOND_TEXT};
    BD_TRY(bd_json_whole(bd_json_member(fields, "type_id"), "type_id", &piece.type_id, err));
    if (!text && !specials)
        BD_TRY(read_id(builder, NULL, name, &piece.id));
    if (text || !specials)
        return add_piece(template, piece, err);
    const cJSON *ids = bd_json_member(bd_json_member(specials, name), "ids");
    if (!cJSON_IsArray(ids))
        return bd_fail(err, BD_INVALID, "its template's \"%s\" is not among the special_tokens", name);
    BD_JSON_EACH (id, ids) {
        BD_TRY(read_id(builder, id, name, &piece.id));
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

static bd_status read_template(bd_builder *builder, const cJSON *json, bool is_pair)
{
    bd_template *template = &builder->tokenizer->templates[is_pair ? BD_TEXT_PAIR : BD_SINGLE_TEXT];
    const char *key = is_pair ? "pair" : "single";
    template->count = 0;
    BD_JSON_EACH (item, bd_json_member(json, key))
        BD_TRY(read_piece(builder, item, bd_json_member(json, "special_tokens"), template));
    if (count_pieces(template, BD_FIRST_TEXT) != 1 || count_pieces(template, BD_SECOND_TEXT) != is_pair)
        return bd_fail(builder->err, BD_UNSUPPORTED, "its \"%s\" template does not hold each text once", key);
    return BD_OK;
}

static bd_status check_is_first(const bd_builder *builder)
{
    const bd_template *templates = builder->tokenizer->templates;
    if (templates[BD_SINGLE_TEXT].count > 1 || templates[BD_TEXT_PAIR].count > 2)
        return bd_fail(builder->err, BD_UNSUPPORTED,
                       "more than one of its post-processors adds special tokens");
    return BD_OK;
}

static bd_status read_templates(bd_builder *builder, const cJSON *json)
{
    BD_TRY(check_is_first(builder));
    BD_TRY(read_template(builder, json, false));
    return read_template(builder, json, true);
}

/* ["content", id] */
static bd_status read_special(const bd_builder *builder, const cJSON *json, const char *key, int32_t *id)
{
    const cJSON *content = bd_json_first(bd_json_member(json, key));
    if (!content || !cJSON_IsString(content))
        return bd_fail(builder->err, BD_INVALID, "expected a token and its id for \"%s\"", key);
    return read_id(builder, content->next, content->valuestring, id);
}

static bd_status read_cls_and_sep(bd_builder *builder, const cJSON *json, bool is_bert)
{
    int32_t cls, sep;
    BD_TRY(check_is_first(builder));
    BD_TRY(read_special(builder, json, "cls", &cls));
    BD_TRY(read_special(builder, json, "sep", &sep));
    bd_template *templates = builder->tokenizer->templates;
    templates[BD_SINGLE_TEXT] = (bd_template){{{cls}, {BD_FIRST_TEXT}, {sep}}, 3};
    templates[BD_TEXT_PAIR] =
        is_bert ? (bd_template){{{cls}, {BD_FIRST_TEXT}, {sep}, {BD_SECOND_TEXT, 1}, {sep, 1}}, 5}
                : (bd_template){{{cls}, {BD_FIRST_TEXT}, {sep}, {sep}, {BD_SECOND_TEXT}, {sep}}, 6};
    return BD_OK;
}

static bd_status read_trimming(bd_builder *builder, const cJSON *json)
{
    bd_tokenizer *tokenizer = builder->tokenizer;
    if (!bd_json_flag(json, "trim_offsets", true))
        return BD_OK;
    if (tokenizer->trim_count == BD_MOST_TRIMS)
        return bd_fail(builder->err, BD_UNSUPPORTED, "more than %d of its post-processors trim offsets",
                       BD_MOST_TRIMS);
    tokenizer->spares_prefix[tokenizer->trim_count++] = bd_json_flag(json, "add_prefix_space", true);
    return BD_OK;
}

static bd_status read_bert(bd_builder *builder, const cJSON *json)
{
    return read_cls_and_sep(builder, json, true);
}

static bd_status read_roberta(bd_builder *builder, const cJSON *json)
{
    BD_TRY(read_cls_and_sep(builder, json, false));
    return read_trimming(builder, json);
}

const bd_component_type bd_post_processors[] = {
    {BD_POST_PROCESSOR, "TemplateProcessing", read_templates},
    {BD_POST_PROCESSOR, "BertProcessing", read_bert},
    {BD_POST_PROCESSOR, "RobertaProcessing", read_roberta},
    {BD_POST_PROCESSOR, "ByteLevel", read_trimming},
    {0},
};
