/* Reads the requests of Text Embeddings Inference, and those that huggingface_hub sends to its root. What a
 * body means can depend on the model, so it is settled once that is found. */
#include "server/codec/text/tei.h"

#include "server/codec/text/apis.h"
#include "server/codec/text/fields.h"
#include "server/codec/text/lookup.h"

enum {
    PREDICTING = BD_TASK(CLASSIFY) | BD_TASK(ENTITIES),
    EMBEDDING = BD_TASK(EMBED) | BD_TASK(SPARSE) | BD_TASK(TOKEN_VECTORS),
    SCORING = PREDICTING | BD_TASK(RERANK),
};

static void read_pairs(bd_text_request *request, bd_json *json, const bd_text_field *field)
{
    for (bd_field_enter_list(json, field); bd_json_next(json, ']');) {
        nd_string parts[2] = {0};
        size_t count = 0;
        for (bd_field_enter_list(json, field); bd_json_next(json, ']'); count++)
            parts[count > 0] = bd_field_item(json, field);
        if (count != 1 && count != 2)
            bd_json_fail(json, BD_INVALID, "%s[%zu] has %zu texts, but expected one or a pair", field->name,
                         request->count, count);
        bd_field_add_text(request, json, field, (bd_text){parts[0], parts[1]});
    }
}

static void read_sentences(bd_text_request *request, bd_json *json, const bd_text_field *field)
{
    static const bd_text_field members[] = {
        {"sentences", bd_read_texts},
        {"source_sentence", bd_read_string, BD_AT(query.second)},
        {0},
    };
    request->style |= BD_TEI_SIMILARITY;
    bd_read_object(request, json, &(bd_text_field){field->name, .table = members});
    if (!request->count || !request->query.second.bytes)
        bd_json_fail(json, BD_INVALID,
                     "expected a \"source_sentence\" and at least one of \"sentences\" in \"%s\"",
                     field->name);
    bd_field_add_text(request, json, members, (bd_text){request->query.second});
    request->query.second = (nd_string){0};
}

static void read_inputs(bd_text_request *request, bd_json *json, const bd_text_field *field)
{
    bd_json ahead = *json;
    int depth = 0;
    while (depth < 2 && bd_json_take(&ahead, "["))
        depth++;
    char first = bd_json_peek(&ahead);
    if (request->style & BD_TEI_SIMILARITY || (request->task == BD_TASK_INFER && !depth && first == '{')) {
        read_sentences(request, json, field);
    } else if (depth == 2 && first == '"') {
        request->style |= BD_TEI_LISTS;
        read_pairs(request, json, field);
    } else {
        request->style |= depth ? BD_TEI_LIST : 0;
        bd_read_input(request, json, field);
    }
}

static void set_function(bd_text_request *request, bd_json *json, const bd_text_field *field,
                         bd_score_function function)
{
    if ((request->score_function != BD_SCORE_AS_MODEL && request->score_function != function) ||
        (function == BD_SCORE_LOGIT && request->style & BD_TEI_SCORES))
        bd_field_contradicts(json, field);
    request->score_function = function;
}

static void read_raw_scores(bd_text_request *request, bd_json *json, const bd_text_field *field)
{
    if (bd_field_bool(json, field))
        set_function(request, json, field, BD_SCORE_LOGIT);
    else if (request->score_function == BD_SCORE_LOGIT)
        bd_field_contradicts(json, field);
    else
        request->style |= BD_TEI_SCORES;
}

static void read_function(bd_text_request *request, bd_json *json, const bd_text_field *field)
{
    static const bd_score_function functions[] = {BD_SCORE_SOFTMAX, BD_SCORE_SIGMOID, BD_SCORE_LOGIT};
    size_t word =
        bd_field_word(json, field, BD_NAMES("softmax", "sigmoid", "none"), "softmax, sigmoid or none");
    set_function(request, json, field, functions[word]);
}

static void read_special_tokens(bd_text_request *request, bd_json *json, const bd_text_field *field)
{
    request->omits_special_tokens = !bd_field_bool(json, field);
    if (request->omits_special_tokens && request->task != BD_TASK_TOKENIZE)
        bd_json_fail(json, BD_INVALID, "batchd supports only true for \"%s\" on this route", field->name);
}

static void read_ignored_labels(BD_UNUSED bd_text_request *request, bd_json *json, const bd_text_field *field)
{
    bool is_default = false;
    for (bd_field_enter_list(json, field); bd_json_next(json, ']');) {
        is_default = bd_string_is(bd_field_item(json, field), "O");
        if (!is_default)
            break;
    }
    if (!is_default)
        bd_json_fail(json, BD_INVALID, "batchd supports only [\"O\"] for \"%s\"", field->name);
}

/* Each may stand in the body or in its "parameters". /predict has the task BD_TASK_CLASSIFY so far. */
static const bd_text_field parameters[] = {
    {"truncate", bd_read_switch, BD_AT(truncates)},
    {"truncation", bd_read_switch, BD_AT(truncates)},
    {"truncation_direction", bd_read_direction},
    {"max_length", bd_read_count, BD_AT(max_tokens)},
    {"prompt_name", bd_read_string, BD_AT(prompt_name)},
    {"add_special_tokens", read_special_tokens},
    {"normalize", bd_read_switch, BD_AT(normalizes), BD_TASK(EMBED)},
    {"dimensions", bd_read_count, BD_AT(dimensions), BD_TASK(EMBED)},
    {"raw_scores", read_raw_scores, .tasks = SCORING},
    {"return_text", bd_read_return_documents, .tasks = BD_TASK(RERANK)},
    {"top_n", bd_read_count, BD_AT(top_n), BD_TASK(RERANK)}, /* which LiteLLM sends */
    {"function_to_apply", read_function, .tasks = PREDICTING},
    {"top_k", bd_read_count, BD_AT(top_n), PREDICTING},

    {"ignore_labels", read_ignored_labels, .tasks = PREDICTING},
    {"aggregation_strategy", bd_read_fixed, .tasks = PREDICTING, .only = "\"simple\""},
    {"stride", bd_read_fixed, .tasks = PREDICTING},
    {"candidate_labels", bd_read_fixed},
    {"encoding_format", bd_read_fixed, .tasks = EMBEDDING, .only = "\"float\""},
    {0},
};

static void read_parameters(bd_text_request *request, bd_json *json, const bd_text_field *field)
{
    request->style |= BD_TEI_PARAMETERS;
    bd_read_object(request, json, field);
}

static const bd_text_field fields[] = {
    {"inputs", read_inputs, .tasks = ~BD_TASK(RERANK), .is_required = true},
    {"query", bd_read_string, BD_AT(query.source), BD_TASK(RERANK), .is_required = true},
    {"texts", bd_read_texts, .tasks = BD_TASK(RERANK), .is_required = true},
    {"parameters", read_parameters, .table = parameters},
    {.table = parameters},
};

static bd_status read_body(bd_text_request *request, bd_bytes *body, bd_error *err)
{
    BD_TRY(bd_text_body_read(request, body, fields, err));
    bool has_query = request->query.source.bytes;
    if (request->task == BD_TASK_INFER &&
        (!request->count || has_query != (strcmp(request->texts_field, "texts") == 0)))
        return bd_fail(err, BD_INVALID,
                       "expected at least one text: in \"inputs\", or in \"texts\" with a \"query\"");
    if (!request->count)
        return bd_fail(err, BD_INVALID, "\"%s\" is empty, but expected at least one text",
                       has_query ? "texts" : "inputs");
    if (has_query)
        request->task = BD_TASK_RERANK;
    else if (request->style & BD_TEI_SIMILARITY)
        request->task = BD_TASK_EMBED;
    return BD_OK;
}

static bd_status read_similarity(bd_text_request *request, bd_bytes *body, bd_error *err)
{
    request->style = BD_TEI_SIMILARITY;
    return read_body(request, body, err);
}

/* To Text Embeddings Inference a list of two strings is one pair, and to Hugging Face's API it is two texts.
 */
static bd_status settle_classifying(bd_text_request *request, bd_error *err)
{
    if (request->style & (BD_TEI_LISTS | BD_TEI_PARAMETERS))
        return BD_OK;
    if (request->count > 2)
        return bd_fail(
            err, BD_INVALID,
            "\"inputs\" has %zu strings, but a list of strings is one text or one pair; send several "
            "as [[\"a\"], [\"b\"], [\"c\"]]",
            request->count);
    if (request->count == 2)
        bd_text_at(request, 0)->second = bd_text_at(request, 1)->source;
    request->count = 1;
    request->style |= BD_TEI_LONE;
    return BD_OK;
}

static bd_status settle_entities(bd_text_request *request, bd_error *err)
{
    if (request->score_function != BD_SCORE_AS_MODEL && request->score_function != BD_SCORE_SOFTMAX)
        return bd_fail(
            err, BD_INVALID,
            "an entity's score is always a softmax: leave out \"raw_scores\" and \"function_to_apply\"");
    for (size_t i = 0; i < request->count; i++)
        if (bd_text_at(request, i)->second.bytes)
            return bd_fail(err, BD_INVALID,
                           "inputs[%zu] is a pair, but a token classifier takes single texts", i);
    request->style |= request->style & (BD_TEI_LIST | BD_TEI_LISTS) ? 0 : BD_TEI_LONE;
    return BD_OK;
}

/* The root has read every task's fields. */
static void keep_own_fields(bd_text_request *request)
{
    bd_override normalizes = BD_NO_OVERRIDE;
    if (request->task == BD_TASK_EMBED)
        normalizes = request->normalizes == BD_OVERRIDE_OFF && !(request->style & BD_TEI_SIMILARITY)
                         ? BD_OVERRIDE_OFF
                         : BD_OVERRIDE_ON;
    else if (SCORING & 1U << request->task && request->score_function == BD_SCORE_LOGIT)
        normalizes = BD_OVERRIDE_OFF;
    else if (SCORING & 1U << request->task && request->style & BD_TEI_SCORES)
        normalizes = BD_OVERRIDE_ON;
    request->normalizes = normalizes;
    if (request->task != BD_TASK_EMBED)
        request->dimensions = 0;
}

static bd_status settle(bd_text_request *request, bd_error *err)
{
    keep_own_fields(request);
    if (request->are_ids && !(EMBEDDING & 1U << request->task))
        return bd_fail(err, BD_INVALID, "expected text in \"inputs\": token ids can only be embedded");
    if (request->task == BD_TASK_CLASSIFY)
        return settle_classifying(request, err);
    if (request->task == BD_TASK_ENTITIES)
        return settle_entities(request, err);
    if (request->style & BD_TEI_LISTS)
        return bd_fail(err, BD_INVALID,
                       "expected a string or a list of strings for \"inputs\", but got lists");
    return BD_OK;
}

static bd_status find(const bd_repository *repository, bd_text_request *request, bd_version **out,
                      bd_error *err)
{
    unsigned tasks = request->task == BD_TASK_CLASSIFY ? PREDICTING : 1U << request->task;
    if (request->task == BD_TASK_INFER)
        tasks = request->style & BD_TEI_LISTS ? PREDICTING : PREDICTING | BD_TASK(EMBED) | BD_TASK(SPARSE);
    request->awaited = bd_text_awaited(repository, request->model);
    BD_TRY(bd_text_find(repository, request->model, tasks, BD_TEI_IF_SEVERAL, out, err));
    request->task = bd_task_among(*out, tasks);
    return settle(request, err);
}

const bd_text_api bd_tei_api = {read_body, find, bd_tei_reply_size, bd_tei_write};
const bd_text_api bd_tei_similarity_api = {read_similarity, find, bd_tei_reply_size, bd_tei_write};
