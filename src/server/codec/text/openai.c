/* The /v1 routes: OpenAI's embeddings and list of models, and Cohere's first rerank. They also take what
 * Jina, Voyage and Text Embeddings Inference add to those. */
#include "server/codec/text/apis.h"
#include "server/codec/text/fields.h"
#include "server/codec/text/lookup.h"
#include "server/codec/text/values.h"

static void read_encoding(bd_text_request *request, bd_json *json, const bd_text_field *field)
{
    request->is_base64 |= bd_field_word(json, field, BD_NAMES("float", "base64"), "float or base64");
}

/* Jina's and Cohere's name for the type of the elements. They are always floats. */
static void read_embedding_type(bd_text_request *request, bd_json *json, const bd_text_field *field)
{
    if (bd_json_peek(json) != '[') {
        read_encoding(request, json, field);
        return;
    }
    size_t count = 0;
    for (bd_field_enter_list(json, field); bd_json_next(json, ']'); count++)
        read_encoding(request, json, field);
    if (count > 1)
        bd_json_fail(json, BD_INVALID, "\"%s\" may name only one type", field->name);
}

static void read_input_type(bd_text_request *request, bd_json *json, const bd_text_field *field)
{
    nd_string earlier = request->input_type, word = bd_field_string(json, field);
    bd_text_role role = bd_text_role_named(word);
    bool agrees = role == BD_ROLE_NONE ? earlier.size == word.size &&
                                             (!word.size || !memcmp(earlier.bytes, word.bytes, word.size))
                                       : role == bd_text_role_named(earlier);
    if (earlier.bytes && !agrees)
        bd_field_contradicts(json, field);
    request->input_type = word;
}

static const bd_text_field embed_fields[] = {
    {"model", bd_read_string, BD_AT(model)},
    {"input", bd_read_input, .is_required = true},
    {"encoding_format", read_encoding},
    {"truncate", bd_read_truncate},
    {"truncation", bd_read_truncate},
    {"truncation_direction", bd_read_direction},
    {"max_tokens", bd_read_count, BD_AT(max_tokens)},
    {"input_type", read_input_type},
    {"task", read_input_type},
    {"prompt_name", bd_read_string, BD_AT(prompt_name)},
    {"normalize", bd_read_switch, BD_AT(normalizes)},
    {"normalized", bd_read_switch, BD_AT(normalizes)},
    {"dimensions", bd_read_count, BD_AT(dimensions)},
    {"output_dimension", bd_read_count, BD_AT(dimensions)},
    {"embedding_type", read_embedding_type},
    {"embedding_types", read_embedding_type},
    {"encoding_type", read_embedding_type},

    {"add_special_tokens", bd_read_fixed, .only = "true"},
    {"late_chunking", bd_read_fixed, .only = "false"},
    {"output_dtype", bd_read_fixed, .only = "\"float\""},
    {"return_multivector", bd_read_fixed, .only = "false"},
    {"return_tokenized_input", bd_read_fixed, .only = "false"},
    {"images", bd_read_fixed},
    {"inputs", bd_read_fixed},
    {"instruction", bd_read_fixed},
    {"prompt", bd_read_fixed},
    {"texts", bd_read_fixed},
    {"truncate_prompt_tokens", bd_read_fixed},
    {0},
};

static bd_status read_body(bd_text_request *request, bd_bytes *body, bd_error *err)
{
    if (request->task == BD_TASK_RERANK)
        return bd_text_body_read(request, body, bd_rerank_fields, err);
    BD_TRY(bd_text_body_read(request, body, embed_fields, err));
    return request->count ? BD_OK
                          : bd_fail(err, BD_INVALID, "\"input\" is empty, but expected at least one text");
}

static void write_embeddings(const bd_text_request *request, float *vectors, bd_bytes *out)
{
    size_t size = request->readout.dimensions;
    bd_bytes_text(out, "{\"object\":\"list\",\"data\":[");
    for (size_t i = 0; i < request->count; i++) {
        bd_write_comma(out, i);
        bd_write_count(out, "{\"object\":\"embedding\",\"index\":", i);
        bd_bytes_text(out, ",\"embedding\":");
        (request->is_base64 ? bd_write_base64 : bd_write_decimals)(out, vectors + i * size, size);
        bd_bytes_text(out, "}");
    }
    bd_bytes_text(out, "]");
}

static bd_status write_reply(const bd_text_request *request, const bd_text_answer *answer, bd_bytes *out,
                             bd_error *err)
{
    if (!bd_bytes_room(out, bd_text_reply_size(request)))
        return bd_no_memory(err);
    if (request->task == BD_TASK_EMBED) {
        write_embeddings(request, answer->vectors, out);
    } else {
        bd_bytes_text(out, "{\"results\":");
        bd_write_ranking(out, request, answer->ranking);
    }
    bd_write_string(out, ",\"model\":", bd_string(answer->model));
    bd_write_count(out, ",\"usage\":{\"prompt_tokens\":", request->token_count);
    bd_write_count(out, ",\"total_tokens\":", request->token_count);
    bd_bytes_text(out, "}}");
    return bd_check_written(out, err);
}

const bd_text_api bd_v1_api = {read_body, bd_text_find_for, bd_text_reply_size, write_reply};

static void write_identity(const char *name, int64_t created, const char *hub_id, bd_bytes *out)
{
    bd_write_string(out, "{\"id\":", bd_string(name));
    bd_bytes_text(out, ",\"object\":\"model\",\"created\":");
    bd_bytes_signed(out, created);
    bd_bytes_text(out, ",\"owned_by\":\"batchd\"");
    if (hub_id)
        bd_write_string(out, ",\"hub_id\":", bd_string(hub_id));
}

void bd_v1_write_model(const bd_version *version, bd_bytes *out)
{
    const bd_text_model *model = bd_version_text(version);
    write_identity(version->name, model->created, version->hub_id, out);
    bd_bytes_text(out, ",");
    bd_text_model_write_facts(model, out);
    bd_bytes_text(out, "}");
}

void bd_v1_write_models(const bd_repository *repository, bd_bytes *out)
{
    bd_bytes_text(out, "{\"object\":\"list\",\"data\":[");
    size_t listed = 0;
    for (const bd_entry *entry = NULL; (entry = bd_repository_next_with_media(repository, entry));) {
        const bd_version *version = bd_entry_text(entry);
        if (version) {
            bd_write_comma(out, listed++);
            bd_v1_write_model(version, out);
        } else if (bd_entry_is_text_on_demand(entry)) { /* the rest is known once it has loaded */
            bd_write_comma(out, listed++);
            write_identity(entry->name, 0, entry->hub_id, out);
            bd_bytes_text(out, "}");
        }
    }
    bd_bytes_text(out, "]}");
}
