/* Reads the body of a request. Whatever changes a result in OpenAI's, Cohere's, Jina's, Voyage's or Text
 * Embeddings Inference's API is in the table here, to be honoured or refused. */
#include <stdio.h>

#include "base/json/reader.h"
#include "server/codec/text.h"

enum {
    EMBED = 1 << BD_TASK_EMBED,
    RERANK = 1 << BD_TASK_RERANK,
    BOTH = EMBED | RERANK,
};

typedef struct field field;
struct field {
    const char *name;
    unsigned tasks;
    void (*read)(bd_text_request *request, bd_json *json, const field *in);
    size_t offset;    /* in the request, for set_string and set_count */
    const char *only; /* for read_fixed: the one value that batchd has, as JSON; NULL if it has none */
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

static void read_input(bd_text_request *request, bd_json *json, BD_UNUSED const field *in)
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
        int key = bd_json_key(json, BD_NAMES("text", "image"), &seen);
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

static void read_documents(bd_text_request *request, bd_json *json, BD_UNUSED const field *in)
{
    for (bd_json_enter(json, '[', "a list for \"documents\""); bd_json_next(json, ']');)
        add_text(request, json, read_document(json, request->count));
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
        if (bd_string_is_word(word, words[i]))
            return i;
    bd_json_fail(json, BD_INVALID, "expected %s for \"%s\", but got \"%s\"", what, in->name,
                 bd_quote(word).text);
    return 0;
}

static void read_encoding(bd_text_request *request, bd_json *json, const field *in)
{
    request->is_base64 |= read_word(json, in, BD_NAMES("float", "base64"), "float or base64");
}

static void set_string(bd_text_request *request, bd_json *json, const field *in)
{
    *(nd_string *)((char *)request + in->offset) = read_string(json, in);
}

/* Several fields may set one switch, as long as they agree. */
static void set_switch(bd_override *state, bool is_on, bd_json *json, const field *in)
{
    if (bd_overridden(*state, is_on) != is_on)
        bd_json_fail(json, BD_INVALID, "\"%s\" contradicts an earlier field", in->name);
    *state = is_on ? BD_OVERRIDE_ON : BD_OVERRIDE_OFF;
}

static void set_count(bd_text_request *request, bd_json *json, const field *in)
{
    uint64_t *state = (uint64_t *)((char *)request + in->offset), count = read_count(json, in);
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

/* Cohere names the side to cut. */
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
    size_t side = read_word(json, in, BD_NAMES("NONE", "START", "END"), "NONE, START, END, true or false");
    set_switch(&request->truncates, side != NONE, json, in);
    if (side != NONE)
        set_switch(&request->truncates_left, side == START, json, in);
}

/* Jina's and Cohere's name for the type of the elements. They are always floats. */
static void read_embedding_type(bd_text_request *request, bd_json *json, const field *in)
{
    if (bd_json_peek(json) != '[') {
        read_encoding(request, json, in);
        return;
    }
    size_t count = 0;
    for (bd_json_enter(json, '[', "a list"); bd_json_next(json, ']'); count++)
        read_encoding(request, json, in);
    if (count > 1)
        bd_json_fail(json, BD_INVALID, "\"%s\" may name only one type", in->name);
}

static void read_rank_fields(BD_UNUSED bd_text_request *request, bd_json *json, BD_UNUSED const field *in)
{
    for (bd_json_enter(json, '[', "a list for \"rank_fields\""); bd_json_next(json, ']');)
        if (!bd_string_is(bd_json_string(json, "a string in \"rank_fields\""), "text"))
            bd_json_fail(json, BD_INVALID, "\"rank_fields\" may name only \"text\"");
}

static void read_fixed(BD_UNUSED bd_text_request *request, bd_json *json, const field *in)
{
    const char *start = json->at;
    bd_json_skip(json);
    if (!in->only)
        bd_json_fail(json, BD_INVALID, "batchd does not support \"%s\" on this route", in->name);
    else if (!bd_string_is((nd_string){start, (size_t)(json->at - start)}, in->only))
        bd_json_fail(json, BD_INVALID, "batchd supports only %s for \"%s\"", in->only, in->name);
}

static void read_direction(bd_text_request *request, bd_json *json, const field *in)
{
    set_switch(&request->truncates_left, read_word(json, in, BD_NAMES("right", "left"), "left or right"),
               json, in);
}

static void read_normalize(bd_text_request *request, bd_json *json, const field *in)
{
    set_switch(&request->normalizes, read_bool(json, in), json, in);
}

static void read_raw_scores(bd_text_request *request, bd_json *json, const field *in)
{
    set_switch(&request->normalizes, !read_bool(json, in), json, in);
}

static void read_return_documents(bd_text_request *request, bd_json *json, const field *in)
{
    request->returns_documents |= read_bool(json, in);
}

static void read_max_chunks(BD_UNUSED bd_text_request *request, bd_json *json, const field *in)
{
    if (read_count(json, in) > 1)
        bd_json_fail(json, BD_INVALID, "batchd supports only 1 for \"%s\"", in->name);
}

#define AT(member) offsetof(bd_text_request, member)

static const field fields[] = {
    {"model", BOTH, set_string, AT(model)},
    {"input", EMBED, read_input},
    {"documents", RERANK, read_documents},
    {"query", RERANK, set_string, AT(query.source)},
    {"truncate", BOTH, read_truncate},
    {"truncation", BOTH, read_truncate},
    {"truncation_direction", BOTH, read_direction},
    {"max_tokens", EMBED, set_count, AT(max_tokens)},
    {"max_tokens_per_doc", RERANK, set_count, AT(max_tokens_per_doc)},
    {"max_doc_length", RERANK, set_count, AT(max_tokens_per_doc)},
    {"input_type", EMBED, read_input_type},
    {"task", EMBED, read_input_type},
    {"prompt_name", BOTH, set_string, AT(prompt_name)},
    {"normalize", BOTH, read_normalize},
    {"normalized", EMBED, read_normalize},
    {"raw_scores", RERANK, read_raw_scores},
    {"dimensions", EMBED, set_count, AT(dimensions)},
    {"output_dimension", EMBED, set_count, AT(dimensions)},
    {"encoding_format", EMBED, read_encoding},
    {"embedding_type", EMBED, read_embedding_type},
    {"embedding_types", EMBED, read_embedding_type},
    {"encoding_type", EMBED, read_embedding_type},
    {"top_n", RERANK, set_count, AT(top_n)},
    {"top_k", RERANK, set_count, AT(top_n)},
    {"return_documents", RERANK, read_return_documents},
    {"return_text", RERANK, read_return_documents},
    {"rank_fields", RERANK, read_rank_fields},
    {"max_chunks_per_doc", RERANK, read_max_chunks},

    {"add_special_tokens", BOTH, read_fixed, .only = "true"},
    {"late_chunking", EMBED, read_fixed, .only = "false"},
    {"output_dtype", EMBED, read_fixed, .only = "\"float\""},
    {"return_embeddings", RERANK, read_fixed, .only = "false"},
    {"return_multivector", EMBED, read_fixed, .only = "false"},
    {"return_tokenized_input", EMBED, read_fixed, .only = "false"},
    {"images", EMBED, read_fixed},
    {"inputs", EMBED, read_fixed},
    {"instruction", BOTH, read_fixed},
    {"prompt", BOTH, read_fixed},
    {"relevant_spans", RERANK, read_fixed},
    {"texts", BOTH, read_fixed},
    {"truncate_prompt_tokens", BOTH, read_fixed},
};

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
            has_texts |= in->read == read_input || in->read == read_documents;
            in->read(request, &json, in);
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
