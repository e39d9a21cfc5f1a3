/* Reads the body of a request. Whatever changes a result in OpenAI's, Cohere's, Jina's, Voyage's or Text
 * Embeddings Inference's API is in the table here, to be honoured or refused. */
#include <stdio.h>
#include <strings.h>

#include "base/json/reader.h"
#include "server/codec/text.h"

/* What a field sets. */
typedef enum setting {
    FIXED, /* nothing: batchd has only the value that the table gives, if any */
    MODEL,
    INPUT,
    DOCUMENTS,
    QUERY,
    TRUNCATE,
    DIRECTION,
    MAX_TOKENS,
    MAX_TOKENS_PER_DOC,
    INPUT_TYPE,
    PROMPT_NAME,
    NORMALIZE,
    RAW_SCORES,
    DIMENSIONS,
    ENCODING_FORMAT,
    EMBEDDING_TYPE,
    TOP_N,
    RETURN_DOCUMENTS,
    RANK_FIELDS,
    MAX_CHUNKS,
} setting;

enum {
    EMBED = 1 << BD_TASK_EMBED,
    RERANK = 1 << BD_TASK_RERANK,
    BOTH = EMBED | RERANK,
};

typedef struct field {
    const char *name;
    unsigned tasks;
    setting setting;
    const char *only; /* as JSON */
} field;

static const field fields[] = {
    {"model", BOTH, MODEL},
    {"input", EMBED, INPUT},
    {"documents", RERANK, DOCUMENTS},
    {"query", RERANK, QUERY},
    {"truncate", BOTH, TRUNCATE},
    {"truncation", BOTH, TRUNCATE},
    {"truncation_direction", BOTH, DIRECTION},
    {"max_tokens", EMBED, MAX_TOKENS},
    {"max_tokens_per_doc", RERANK, MAX_TOKENS_PER_DOC},
    {"max_doc_length", RERANK, MAX_TOKENS_PER_DOC},
    {"input_type", EMBED, INPUT_TYPE},
    {"task", EMBED, INPUT_TYPE},
    {"prompt_name", BOTH, PROMPT_NAME},
    {"normalize", BOTH, NORMALIZE},
    {"normalized", EMBED, NORMALIZE},
    {"raw_scores", RERANK, RAW_SCORES},
    {"dimensions", EMBED, DIMENSIONS},
    {"output_dimension", EMBED, DIMENSIONS},
    {"encoding_format", EMBED, ENCODING_FORMAT},
    {"embedding_type", EMBED, EMBEDDING_TYPE},
    {"embedding_types", EMBED, EMBEDDING_TYPE},
    {"encoding_type", EMBED, EMBEDDING_TYPE},
    {"top_n", RERANK, TOP_N},
    {"top_k", RERANK, TOP_N},
    {"return_documents", RERANK, RETURN_DOCUMENTS},
    {"return_text", RERANK, RETURN_DOCUMENTS},
    {"rank_fields", RERANK, RANK_FIELDS},
    {"max_chunks_per_doc", RERANK, MAX_CHUNKS},

    {"add_special_tokens", BOTH, FIXED, "true"},
    {"late_chunking", EMBED, FIXED, "false"},
    {"output_dtype", EMBED, FIXED, "\"float\""},
    {"return_embeddings", RERANK, FIXED, "false"},
    {"return_multivector", EMBED, FIXED, "false"},
    {"return_tokenized_input", EMBED, FIXED, "false"},
    {"images", EMBED, FIXED},
    {"inputs", EMBED, FIXED},
    {"instruction", BOTH, FIXED},
    {"prompt", BOTH, FIXED},
    {"relevant_spans", RERANK, FIXED},
    {"texts", BOTH, FIXED},
    {"truncate_prompt_tokens", BOTH, FIXED},
};

static void add_text(bd_text_request *request, bd_json *json, nd_string source)
{
    if (request->count++ == request->max_texts)
        bd_json_fail(json, BD_INVALID, "\"%s\" has too many texts: max_texts allows %zu",
                     bd_texts_field(request), request->max_texts);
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
        int key = bd_json_key(json, (const char *const[]){"text", "image", NULL}, &seen);
        if (key == 0)
            text = bd_json_string(json, "a string for a document's \"text\"");
        else if (key == 1 && bd_json_peek(json) != 'n')
            bd_json_fail(json, BD_INVALID, "documents[%zu] has an \"image\", and batchd ranks only text",
                         index);
        else
            bd_json_skip(json);
    }
    if (!text.bytes)
        bd_json_fail(json, BD_INVALID, "documents[%zu] has no \"text\"", index);
    return text;
}

static void expected(bd_json *json, const char *what, const field *in)
{
    char both[128];
    snprintf(both, sizeof both, "%s for \"%s\"", what, in->name);
    bd_json_expected(json, both);
}

static nd_string read_string(bd_json *json, const field *in)
{
    if (bd_json_peek(json) != '"')
        expected(json, "a string", in);
    return bd_json_string(json, "a string");
}

static bool read_bool(bd_json *json, const field *in)
{
    if (bd_json_take(json, "true"))
        return true;
    if (!bd_json_take(json, "false"))
        expected(json, "true or false", in);
    return false;
}

static uint64_t read_count(bd_json *json, const field *in)
{
    char *start = json->at;
    bool is_negative;
    uint64_t count;
    if (bd_json_integer(json, &is_negative, &count) && !is_negative && count)
        return count;
    json->at = start;
    expected(json, "a whole number above 0", in);
    return 0;
}

/* The place of a word, in any case, among the NULL-ended `words`. `what` lists them for the error. */
static size_t read_word(bd_json *json, const field *in, const char *const *words, const char *what)
{
    nd_string word = read_string(json, in);
    for (size_t i = 0; words[i]; i++)
        if (word.size == strlen(words[i]) && strncasecmp(word.bytes, words[i], word.size) == 0)
            return i;
    bd_json_fail(json, BD_INVALID, "expected %s for \"%s\", but got \"%s\"", what, in->name,
                 bd_quote(word).text);
    return 0;
}

static bool read_is_base64(bd_json *json, const field *in)
{
    return read_word(json, in, (const char *const[]){"float", "base64", NULL}, "float or base64");
}

/* Several fields may set one switch, as long as they agree. */
static void set_switch(bd_override *state, bool is_on, bd_json *json, const field *in)
{
    if (bd_overridden(*state, is_on) != is_on)
        bd_json_fail(json, BD_INVALID, "\"%s\" contradicts an earlier field", in->name);
    *state = is_on ? BD_OVERRIDE_ON : BD_OVERRIDE_OFF;
}

static void set_count(uint64_t *state, uint64_t count, bd_json *json, const field *in)
{
    if (*state && *state != count)
        bd_json_fail(json, BD_INVALID, "\"%s\" contradicts an earlier field", in->name);
    *state = count;
}

static void read_input_type(bd_text_request *request, bd_json *json, const field *in)
{
    nd_string earlier = request->input_type, word = read_string(json, in);
    bd_text_role role = bd_text_role_named(word);
    bool agrees = role == BD_ROLE_NONE ? earlier.size == word.size &&
                                             (!word.size || !memcmp(earlier.bytes, word.bytes, word.size))
                                       : role == bd_text_role_named(earlier);
    if (earlier.bytes && !agrees)
        bd_json_fail(json, BD_INVALID, "\"%s\" contradicts an earlier field", in->name);
    request->input_type = word;
}

/* Cohere names the side that goes. */
static void read_truncate(bd_text_request *request, bd_json *json, const field *in)
{
    if (bd_json_peek(json) != '"') {
        set_switch(&request->truncates, read_bool(json, in), json, in);
        return;
    }
    enum {
        NONE,
        START,
        END
    };
    size_t side = read_word(json, in, (const char *const[]){"NONE", "START", "END", NULL},
                            "NONE, START, END, true or false");
    set_switch(&request->truncates, side != NONE, json, in);
    if (side != NONE)
        set_switch(&request->truncates_left, side == START, json, in);
}

/* Jina's and Cohere's name for the type of the elements. Floats they are, however they are encoded. */
static void read_embedding_type(bd_text_request *request, bd_json *json, const field *in)
{
    if (bd_json_peek(json) != '[') {
        request->is_base64 |= read_is_base64(json, in);
        return;
    }
    size_t count = 0;
    for (bd_json_enter(json, '[', "a list"); bd_json_next(json, ']'); count++)
        request->is_base64 |= read_is_base64(json, in);
    if (count > 1)
        bd_json_fail(json, BD_INVALID, "\"%s\" may name only one type", in->name);
}

static void read_rank_fields(bd_json *json)
{
    for (bd_json_enter(json, '[', "a list for \"rank_fields\""); bd_json_next(json, ']');)
        if (!bd_string_is(bd_json_string(json, "a string in \"rank_fields\""), "text"))
            bd_json_fail(json, BD_INVALID, "\"rank_fields\" may name only \"text\"");
}

static void read_fixed(bd_json *json, const field *in)
{
    const char *start = json->at;
    bd_json_skip(json);
    if (!in->only)
        bd_json_fail(json, BD_INVALID, "batchd does not support \"%s\" on this route", in->name);
    else if (!bd_string_is((nd_string){start, (size_t)(json->at - start)}, in->only))
        bd_json_fail(json, BD_INVALID, "batchd supports only %s for \"%s\"", in->only, in->name);
}

static void read_value(bd_text_request *request, bd_json *json, const field *in)
{
    switch (in->setting) {
    case FIXED:
        read_fixed(json, in);
        break;
    case MODEL:
        request->model = read_string(json, in);
        break;
    case INPUT:
        read_input(request, json);
        break;
    case DOCUMENTS:
        for (bd_json_enter(json, '[', "a list for \"documents\""); bd_json_next(json, ']');)
            add_text(request, json, read_document(json, request->count));
        break;
    case QUERY:
        request->query.source = read_string(json, in);
        break;
    case TRUNCATE:
        read_truncate(request, json, in);
        break;
    case DIRECTION:
        set_switch(&request->truncates_left,
                   read_word(json, in, (const char *const[]){"right", "left", NULL}, "left or right"), json,
                   in);
        break;
    case MAX_TOKENS:
        request->max_tokens = read_count(json, in);
        break;
    case MAX_TOKENS_PER_DOC:
        set_count(&request->max_tokens_per_doc, read_count(json, in), json, in);
        break;
    case INPUT_TYPE:
        read_input_type(request, json, in);
        break;
    case PROMPT_NAME:
        request->prompt_name = read_string(json, in);
        break;
    case NORMALIZE:
    case RAW_SCORES:
        set_switch(&request->normalizes, read_bool(json, in) == (in->setting == NORMALIZE), json, in);
        break;
    case DIMENSIONS:
        set_count(&request->dimensions, read_count(json, in), json, in);
        break;
    case ENCODING_FORMAT:
        request->is_base64 |= read_is_base64(json, in);
        break;
    case EMBEDDING_TYPE:
        read_embedding_type(request, json, in);
        break;
    case TOP_N:
        set_count(&request->top_n, read_count(json, in), json, in);
        break;
    case RETURN_DOCUMENTS:
        request->returns_documents |= read_bool(json, in);
        break;
    case RANK_FIELDS:
        read_rank_fields(json);
        break;
    case MAX_CHUNKS:
        if (read_count(json, in) > 1)
            bd_json_fail(json, BD_INVALID, "batchd supports only 1 for \"%s\"", in->name);
        break;
    }
}

static const field *find_field(nd_string name, bd_task task)
{
    for (const field *each = fields; each < fields + BD_COUNT(fields); each++)
        if (each->tasks & 1U << task && bd_string_is(name, each->name))
            return each;
    return NULL;
}

bd_status bd_text_request_read(bd_text_request *request, bd_bytes *body, bd_error *err)
{
    request->body = body->data;
    bd_json json = bd_json_open(body->size ? body->data : "", body->size, err);
    bool is_seen[BD_COUNT(fields)] = {0}, has_texts = false;
    for (bd_json_enter(&json, '{', "an object"); bd_json_next(&json, '}');) {
        const field *in = find_field(bd_json_any_key(&json), request->task);
        if (in && is_seen[in - fields])
            bd_json_fail(&json, BD_INVALID, "\"%s\" is given twice", in->name);
        if (in)
            is_seen[in - fields] = true;
        if (!in || bd_json_peek(&json) == 'n') { /* null leaves a field out */
            bd_json_skip(&json);
        } else {
            has_texts |= in->setting == INPUT || in->setting == DOCUMENTS;
            read_value(request, &json, in);
        }
    }
    BD_TRY(bd_json_close(&json));
    if (request->task == BD_TASK_RERANK && !request->query.source.bytes)
        return bd_fail(err, BD_INVALID, "\"query\" is missing");
    if (!has_texts)
        return bd_fail(err, BD_INVALID, "\"%s\" is missing", bd_texts_field(request));
    if (!request->count && request->task == BD_TASK_EMBED)
        return bd_fail(err, BD_INVALID, "\"input\" is empty, but expected at least one text");
    return request->texts.has_failed ? bd_no_memory(err) : BD_OK;
}
