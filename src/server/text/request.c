#include "server/text/request.h"

#include <inttypes.h>

#include "server/codec/json_reader.h"

/* Each task's own keys follow those that both have. */
enum {
    KEY_TEXTS,
    KEY_MODEL,
    KEY_TRUNCATE,
    KEY_ENCODING_FORMAT,
    KEY_DIMENSIONS,
    KEY_QUERY = KEY_ENCODING_FORMAT,
    KEY_TOP_N,
    KEY_RETURN_DOCUMENTS,
    KEY_RANK_FIELDS,
};

static const char *const keys[][8] = {
    [BD_TEXT_EMBED] = {"input", "model", "truncate", "encoding_format", "dimensions"},
    [BD_TEXT_RERANK] = {"documents", "model", "truncate", "query", "top_n", "return_documents",
                        "rank_fields"},
};

static void add_text(bd_text_request *request, bd_json *json, nd_string source)
{
    if (request->count++ == request->max_texts)
        bd_json_fail(json, BD_INVALID, "\"%s\" has too many texts: max_texts allows %zu",
                     keys[request->task][KEY_TEXTS], request->max_texts);
    bd_bytes_add(&request->texts, &(bd_text){source}, sizeof(bd_text));
}

/* Ids are read once the model is known, so that no more are kept than it takes. */
static void add_ids(bd_text_request *request, bd_json *json)
{
    if (bd_json_peek(json) != '[')
        bd_json_expected(json, "a list of token ids");
    const char *start = json->at;
    bd_json_skip(json);
    add_text(request, json, (nd_string){start, (size_t)(json->at - start)});
}

static void read_input(bd_text_request *request, bd_json *json)
{
    if (bd_json_peek(json) == '"') {
        add_text(request, json, bd_json_string(json, "a string"));
        return;
    }
    bd_json before = *json;
    bd_json_enter(json, '[', "a string, a list of strings, or token ids for \"input\"");
    char first = bd_json_peek(json);
    if (first == '-' || (first >= '0' && first <= '9')) {
        *json = before;
        request->are_ids = true;
        add_ids(request, json);
        return;
    }
    request->are_ids = first == '[';
    while (bd_json_next(json, ']')) {
        if (request->are_ids)
            add_ids(request, json);
        else
            add_text(request, json, bd_json_string(json, "a string in \"input\""));
    }
}

static nd_string read_document(bd_json *json, size_t index)
{
    if (bd_json_peek(json) != '{')
        return bd_json_string(json, "a string or an object in \"documents\"");
    nd_string text = {0};
    unsigned seen = 0;
    for (bd_json_enter(json, '{', "an object"); bd_json_next(json, '}');) {
        if (bd_json_key(json, (const char *const[]){"text", NULL}, &seen) == 0)
            text = bd_json_string(json, "a string for a document's \"text\"");
        else
            bd_json_skip(json);
    }
    if (!seen)
        bd_json_fail(json, BD_INVALID, "documents[%zu] has no \"text\"", index);
    return text;
}

static uint64_t read_count(bd_json *json, const char *what)
{
    char *start = json->at;
    bool is_negative;
    uint64_t count;
    if (bd_json_integer(json, &is_negative, &count) && !is_negative && count)
        return count;
    json->at = start;
    bd_json_expected(json, what);
    return 0;
}

static void read_embedding_value(bd_text_request *request, bd_json *json, int key)
{
    if (key == KEY_TEXTS) {
        read_input(request, json);
    } else if (key == KEY_DIMENSIONS) {
        request->dimensions = read_count(json, "a whole number above 0 for \"dimensions\"");
    } else {
        nd_string format = bd_json_string(json, "a string for \"encoding_format\"");
        request->is_base64 = bd_string_is(format, "base64");
        if (!request->is_base64 && !bd_string_is(format, "float"))
            bd_json_fail(json, BD_INVALID, "expected float or base64 for \"encoding_format\", but got \"%s\"",
                         bd_quote(format).text);
    }
}

static void read_rerank_value(bd_text_request *request, bd_json *json, int key)
{
    if (key == KEY_TEXTS) {
        for (bd_json_enter(json, '[', "a list for \"documents\""); bd_json_next(json, ']');)
            add_text(request, json, read_document(json, request->count));
    } else if (key == KEY_QUERY) {
        request->query.source = bd_json_string(json, "a string for \"query\"");
    } else if (key == KEY_TOP_N) {
        request->top_n = read_count(json, "a whole number above 0 for \"top_n\"");
    } else if (key == KEY_RETURN_DOCUMENTS) {
        request->returns_documents = bd_json_bool(json, "true or false for \"return_documents\"");
    } else {
        for (bd_json_enter(json, '[', "a list for \"rank_fields\""); bd_json_next(json, ']');)
            if (!bd_string_is(bd_json_string(json, "a string in \"rank_fields\""), "text"))
                bd_json_fail(json, BD_INVALID, "\"rank_fields\" may name only \"text\"");
    }
}

bd_status bd_text_request_read(bd_text_request *request, bd_bytes *body, bd_error *err)
{
    request->body = body->data;
    bd_json json = bd_json_open(body->size ? body->data : "", body->size, err);
    unsigned seen = 0;
    for (bd_json_enter(&json, '{', "an object"); bd_json_next(&json, '}');) {
        int key = bd_json_key(&json, keys[request->task], &seen);
        if (key < 0 || bd_json_peek(&json) == 'n') /* null leaves a field out */
            bd_json_skip(&json);
        else if (key == KEY_MODEL)
            request->model = bd_json_string(&json, "a string for \"model\"");
        else if (key == KEY_TRUNCATE)
            request->forbids_truncation = !bd_json_bool(&json, "true or false for \"truncate\"");
        else
            (request->task == BD_TEXT_EMBED ? read_embedding_value : read_rerank_value)(request, &json, key);
    }
    BD_TRY(bd_json_close(&json));
    if (request->task == BD_TEXT_RERANK && !request->query.source.bytes)
        return bd_fail(err, BD_INVALID, "\"query\" is missing");
    if (!request->count)
        return bd_fail(err, BD_INVALID, "\"%s\" is %s, but expected at least one text",
                       keys[request->task][KEY_TEXTS], seen & 1U << KEY_TEXTS ? "empty" : "missing");
    return request->texts.has_failed ? bd_no_memory(err) : BD_OK;
}

/* A list that is too long keeps its last id if that is the special token which ends a text. */
static bd_status read_ids(const bd_text_request *request, const bd_text_model *model, bd_text *text,
                          int32_t *ids, bd_error *err)
{
    bd_json json = bd_json_open((char *)text->source.bytes, text->source.size, err);
    json.start = request->body;
    size_t size = bd_tokenizer_size(model->tokenizer);
    uint64_t id = 0;
    for (bd_json_enter(&json, '[', "a list"); bd_json_next(&json, ']'); text->count++) {
        bool is_negative = false;
        if (!bd_json_integer(&json, &is_negative, &id))
            bd_json_expected(&json, "a token id");
        else if (id >= size || (is_negative && id))
            bd_json_fail(&json, BD_INVALID,
                         "the token id %s%" PRIu64 " is not in the model's vocabulary of %zu",
                         is_negative ? "-" : "", id, size);
        else if (text->count < model->length_limit)
            ids[text->count] = (int32_t)id;
    }
    BD_TRY(json.status);
    if (text->count > model->length_limit && bd_tokenizer_ends_with(model->tokenizer, (int32_t)id))
        ids[model->length_limit - 1] = (int32_t)id;
    return text->count ? BD_OK : bd_fail(err, BD_INVALID, "the list of token ids is empty");
}

static bd_status make_ids(bd_text_request *request, const bd_text_model *model, bd_text *text,
                          bd_infer *account, bd_error *err)
{
    int32_t *ids = (int32_t *)bd_bytes_room(&request->ids, model->length_limit * sizeof *ids);
    if (!ids)
        return bd_no_memory(err);
    text->start = request->ids.size / sizeof *ids;
    /* The longer of a pair keeps the odd token, so a query is counted to its end, and a document as far. */
    size_t enough = text == &request->query ? SIZE_MAX : BD_MAX(model->length_limit, request->query.count);
    if (request->are_ids)
        BD_TRY(read_ids(request, model, text, ids, err));
    else
        text->count = bd_tokenize(model->tokenizer, text->source, ids, model->length_limit, enough);
    size_t bytes = BD_MIN(text->count, model->length_limit) * sizeof *ids;
    request->ids.size += bytes;
    return bd_infer_reserve(account, bytes + sizeof *text, err);
}

static bd_sequence whole_sequence(const bd_text_request *request, size_t index)
{
    const int32_t *ids = (const int32_t *)request->ids.data;
    const bd_text *text = bd_text_at(request, index), *query = &request->query;
    if (request->task == BD_TEXT_RERANK)
        return (bd_sequence){
            BD_FRAME_PAIR, {ids + query->start, ids + text->start}, {query->count, text->count}};
    return (bd_sequence){
        request->are_ids ? BD_FRAME_NONE : BD_FRAME_SINGLE, {ids + text->start}, {text->count}};
}

static bd_status tokenize_text(bd_text_request *request, const bd_text_model *model, size_t index,
                               bd_infer *account, bd_error *err)
{
    BD_TRY(make_ids(request, model, bd_text_at(request, index), account, err));
    bd_sequence sequence = whole_sequence(request, index);
    size_t length = bd_sequence_length(model->tokenizer, &sequence);
    if (length > model->length_limit && request->forbids_truncation)
        return bd_fail(err, BD_INVALID,
                       "%sit is too long: the model takes at most %zu tokens, and \"truncate\" is false",
                       request->task == BD_TEXT_RERANK ? "with the query, " : "", model->length_limit);
    request->token_count += BD_MIN(length, model->length_limit);
    return BD_OK;
}

bd_status bd_text_request_tokenize(bd_text_request *request, const bd_text_model *model, bd_infer *account,
                                   bd_error *err)
{
    if (request->dimensions > model->dimensions)
        return bd_fail(err, BD_INVALID, "\"dimensions\" is %" PRIu64 ", but the model's vectors have %zu",
                       request->dimensions, model->dimensions);
    if (!request->dimensions)
        request->dimensions = model->dimensions;
    if (request->task == BD_TEXT_RERANK)
        BD_TRY(make_ids(request, model, &request->query, account, err));
    for (size_t i = 0; i < request->count; i++)
        if (tokenize_text(request, model, i, account, err) != BD_OK)
            return bd_error_prefix(err, "%s[%zu]", keys[request->task][KEY_TEXTS], i);
    return BD_OK;
}

bd_sequence bd_text_request_sequence(const bd_text_request *request, const bd_text_model *model, size_t index)
{
    bd_sequence sequence = whole_sequence(request, index);
    bd_sequence_truncate(model->tokenizer, &sequence, model->length_limit);
    return sequence;
}

void bd_text_request_release(bd_text_request *request)
{
    bd_bytes_release(&request->texts);
    bd_bytes_release(&request->ids);
}
