/* Cohere's /v2/embed and /v2/rerank, and /v1/embed, which LangChain still calls. */
#include <inttypes.h>

#include "server/codec/text/apis.h"
#include "server/codec/text/fields.h"
#include "server/codec/text/lookup.h"
#include "server/codec/text/values.h"

/* A request's style has a bit for each type that it asks for, and these. */
enum {
    TYPE_COUNT = 4,
    TYPES = (1 << TYPE_COUNT) - 1,
    FLOATS = 1,
    VERSION_1 = 1 << TYPE_COUNT,
};

enum {
    DEFAULT_TOKENS_PER_DOC = 4096
};

/* A bit for each element above 0, the first in a byte's highest, as numpy's packbits has them. */
static void write_signs(bd_bytes *out, const float *vector, size_t size, int offset)
{
    bd_bytes_text(out, "[");
    for (size_t start = 0; start < size; start += 8) {
        int byte = 0;
        for (size_t i = start; i < start + 8; i++)
            byte = byte << 1 | (i < size && vector[i] > 0);
        bd_write_comma(out, start);
        bd_bytes_signed(out, byte + offset);
    }
    bd_bytes_text(out, "]");
}

static void write_binary(bd_bytes *out, float *vector, size_t size)
{
    write_signs(out, vector, size, INT8_MIN);
}

static void write_ubinary(bd_bytes *out, float *vector, size_t size)
{
    write_signs(out, vector, size, 0);
}

static const char *const type_names[TYPE_COUNT + 1] = {"float", "base64", "binary", "ubinary"};
static bd_vector_writer *const type_writers[TYPE_COUNT] = {bd_write_decimals, bd_write_base64, write_binary,
                                                           write_ubinary};
static const size_t type_bytes[TYPE_COUNT] = {BD_DECIMAL_BYTES, BD_BASE64_BYTES, 1, 1}; /* for an element */

/* int8 and uint8 would need each dimension's range, which no model's folder gives. */
static void read_types(bd_text_request *request, bd_json *json, const bd_text_field *field)
{
    for (bd_field_enter_list(json, field); bd_json_next(json, ']');)
        request->style |= 1U << bd_field_word(json, field, type_names, "float, base64, binary or ubinary");
}

static const bd_text_field embed_fields[] = {
    {"model", bd_read_string, BD_AT(model)},
    {"texts", bd_read_texts, .is_required = true},
    {"input_type", bd_read_string, BD_AT(input_type)},
    {"embedding_types", read_types},
    {"truncate", bd_read_truncate},
    {"max_tokens", bd_read_count, BD_AT(max_tokens)},
    {"output_dimension", bd_read_count, BD_AT(dimensions)},
    {"images", bd_read_fixed, .only = "[]"},
    {"inputs", bd_read_fixed, .only = "[]"},
    {0},
};

static bd_status read_v2(bd_text_request *request, bd_bytes *body, bd_error *err)
{
    if (request->task == BD_TASK_EMBED) {
        request->returns_documents = true;
        return bd_text_body_read(request, body, embed_fields, err);
    }
    BD_TRY(bd_text_body_read(request, body, bd_rerank_fields, err));
    if (!request->max_tokens_per_doc && request->truncates != BD_OVERRIDE_OFF)
        request->max_tokens_per_doc = DEFAULT_TOKENS_PER_DOC;
    return BD_OK;
}

static bd_status read_v1(bd_text_request *request, bd_bytes *body, bd_error *err)
{
    request->style = VERSION_1;
    return read_v2(request, body, err);
}

/* Cohere makes a caller choose an input type, so its own are valid for a model with no prompt for them. */
static bd_status find(const bd_repository *repository, bd_text_request *request, bd_version **out,
                      bd_error *err)
{
    BD_TRY(bd_text_find_for(repository, request, out, err));
    nd_string type = request->input_type;
    const bd_prompt *prompt;
    bd_error ignored;
    if ((bd_string_is(type, "classification") || bd_string_is(type, "clustering")) &&
        bd_prompts_find(&bd_version_text(*out)->prompts, type, &prompt, &ignored) != BD_OK)
        request->input_type = (nd_string){0};
    return BD_OK;
}

static unsigned types_of(const bd_text_request *request)
{
    return request->style & TYPES ? request->style & TYPES : FLOATS;
}

static size_t reply_size(const bd_text_request *request)
{
    size_t each = BD_ENTRY_BYTES;
    for (size_t type = 0; type < TYPE_COUNT; type++)
        each += types_of(request) >> type & 1 ? request->readout.dimensions * type_bytes[type] : 0;
    return request->count * each + request->document_bytes;
}

static void write_by_type(const bd_text_request *request, float *vectors, bd_bytes *out)
{
    bd_bytes_text(out, ",\"response_type\":\"embeddings_by_type\",\"embeddings\":{");
    for (size_t type = 0, written = 0; type < TYPE_COUNT; type++) {
        if (!(types_of(request) >> type & 1))
            continue;
        bd_write_comma(out, written++);
        bd_json_write_string(out, bd_string(type_names[type]));
        bd_bytes_text(out, ":");
        bd_write_vectors(out, vectors, request->count, request->readout.dimensions, type_writers[type]);
    }
    bd_bytes_text(out, "}");
}

static void write_embeddings(const bd_text_request *request, float *vectors, bd_bytes *out)
{
    if (request->style == VERSION_1) {
        bd_bytes_text(out, ",\"response_type\":\"embeddings_floats\",\"embeddings\":");
        bd_write_vectors(out, vectors, request->count, request->readout.dimensions, bd_write_decimals);
    } else {
        write_by_type(request, vectors, out);
    }
    bd_bytes_text(out, ",\"texts\":[");
    for (size_t i = 0; i < request->count; i++)
        bd_write_string(out, i ? "," : "", bd_text_at(request, i)->source);
    bd_bytes_text(out, "]");
}

static bd_status write_reply(const bd_text_request *request, const bd_text_answer *answer, bd_bytes *out,
                             bd_error *err)
{
    if (!bd_bytes_room(out, reply_size(request)))
        return bd_no_memory(err);
    bd_bytes_format(out, "{\"id\":\"%016" PRIx64 "\"", answer->arrival_ns);
    if (request->task == BD_TASK_EMBED) {
        write_embeddings(request, answer->vectors, out);
    } else {
        bd_bytes_text(out, ",\"results\":");
        bd_write_ranking(out, request, answer->ranking);
    }
    bd_write_count(out, ",\"meta\":{\"api_version\":{\"version\":\"", request->style & VERSION_1 ? 1 : 2);
    bd_write_count(out, "\"},\"billed_units\":{\"input_tokens\":", request->token_count);
    bd_write_count(out, "},\"tokens\":{\"input_tokens\":", request->token_count);
    bd_bytes_text(out, "}}}");
    return bd_check_written(out, err);
}

const bd_text_api bd_cohere_v1_api = {read_v1, find, reply_size, write_reply};
const bd_text_api bd_cohere_v2_api = {read_v2, find, reply_size, write_reply};
