/* Ollama's routes for embeddings, and those by which its clients find a model. */
#include <inttypes.h>

#include "base/clock.h"
#include "server/codec/text/apis.h"
#include "server/codec/text/fields.h"
#include "server/codec/text/lookup.h"
#include "server/codec/text/values.h"

#define HUB_PREFIX "hf.co/"
#define TAG ":latest"

/* An empty string is no text: that is how a client asks for a model to be loaded. */
static void read_text(bd_text_request *request, bd_json *json, const bd_text_field *field)
{
    nd_string text = bd_field_string(json, field);
    if (text.size)
        bd_field_add_text(request, json, field, (bd_text){text});
}

static void read_input(bd_text_request *request, bd_json *json, const bd_text_field *field)
{
    (bd_json_peek(json) == '[' ? bd_read_texts : read_text)(request, json, field);
}

/* One that is not above 0 is left out. */
static void read_count(bd_text_request *request, bd_json *json, const bd_text_field *field)
{
    bd_json ahead = *json;
    bool is_negative;
    uint64_t count;
    if (bd_json_integer(&ahead, &is_negative, &count) && (is_negative || !count))
        *json = ahead;
    else
        bd_read_count(request, json, field);
}

/* The others are about sampling, threads and GPUs. */
static const bd_text_field options[] = {
    {"num_ctx", read_count, BD_AT(max_tokens)},
    {0},
};

static const bd_text_field embed_fields[] = {
    {"model", bd_read_string, BD_AT(model)},
    {"input", read_input},
    {"truncate", bd_read_switch, BD_AT(truncates)},
    {"dimensions", read_count, BD_AT(dimensions)},
    {"options", bd_read_object, .table = options},
    {"prompt", bd_read_fixed},
    {0},
};

static const bd_text_field prompt_fields[] = {
    {"model", bd_read_string, BD_AT(model)},
    {"prompt", read_text},
    {"options", bd_read_object, .table = options},
    {"input", bd_read_fixed},
    {0},
};

static bd_status read_embed(bd_text_request *request, bd_bytes *body, bd_error *err)
{
    request->normalizes = BD_OVERRIDE_ON;
    return bd_text_body_read(request, body, embed_fields, err);
}

/* This route does not promise unit length, so the model decides. */
static bd_status read_prompt(bd_text_request *request, bd_bytes *body, bd_error *err)
{
    return bd_text_body_read(request, body, prompt_fields, err);
}

/* Without what Ollama's names add to ours. */
static nd_string plain_name(const bd_repository *repository, nd_string name)
{
    if (!name.size || bd_repository_entry(repository, name))
        return name;
    if (name.size > strlen(TAG) && memcmp(name.bytes + name.size - strlen(TAG), TAG, strlen(TAG)) == 0)
        name.size -= strlen(TAG);
    if (name.size > strlen(HUB_PREFIX) && bd_has_prefix(name, HUB_PREFIX))
        name = (nd_string){name.bytes + strlen(HUB_PREFIX), name.size - strlen(HUB_PREFIX)};
    return name;
}

static bd_status find(const bd_repository *repository, bd_text_request *request, bd_version **out,
                      bd_error *err)
{
    request->model = plain_name(repository, request->model);
    return bd_text_find_for(repository, request, out, err);
}

static bd_status write_embed(const bd_text_request *request, const bd_text_answer *answer, bd_bytes *out,
                             bd_error *err)
{
    if (!bd_bytes_room(out, bd_text_reply_size(request)))
        return bd_no_memory(err);
    bd_write_string(out, "{\"model\":", bd_string(answer->model));
    bd_bytes_text(out, ",\"embeddings\":");
    bd_write_vectors(out, answer->vectors, request->count, request->readout.dimensions, bd_write_decimals);
    bd_write_count(out, ",\"total_duration\":", bd_now_ns() - answer->arrival_ns);
    bd_write_count(out, ",\"load_duration\":0,\"prompt_eval_count\":", request->token_count);
    bd_bytes_text(out, "}");
    return bd_check_written(out, err);
}

static bd_status write_prompt(const bd_text_request *request, const bd_text_answer *answer, bd_bytes *out,
                              bd_error *err)
{
    bd_bytes_text(out, "{\"embedding\":");
    bd_write_decimals(out, answer->vectors, request->count * request->readout.dimensions);
    bd_bytes_text(out, "}");
    return bd_check_written(out, err);
}

const bd_text_api bd_ollama_api = {read_embed, find, bd_text_reply_size, write_embed};
const bd_text_api bd_ollama_prompt_api = {read_prompt, find, bd_text_reply_size, write_prompt};

/* What the list and /api/show both say, as members of an object. Clients want the keys that mean nothing
 * here too. */
static void write_facts(const bd_text_model *model, bd_bytes *out)
{
    struct tm parts = {0};
    char date[64] = "";
    gmtime_r(&(time_t){model->created}, &parts);
    strftime(date, sizeof date, "%FT%TZ", &parts);
    bd_write_string(out, "\"modified_at\":", bd_string(date));
    bd_write_count(out,
                   ",\"capabilities\":[\"embedding\"],\"details\":{\"parent_model\":\"\",\"format\":\"\","
                   "\"family\":\"\",\"families\":[],\"parameter_size\":\"\",\"quantization_level\":\"\","
                   "\"context_length\":",
                   model->length_limits[BD_ROLE_NONE]);
    bd_write_count(out, ",\"embedding_length\":", model->readout.dimensions);
    bd_bytes_text(out, "}");
}

/* For a model that is not loaded, zeros stand in for what only a load tells. */
static void write_listed(const bd_version *version, const char *name, bd_bytes *out)
{
    static const bd_text_model unknown;
    BD_AUTO_BYTES tagged = {0};
    bd_bytes_format(&tagged, "%s" TAG, name);
    out->has_failed |= tagged.has_failed;
    bd_write_string(out, "{\"name\":", bd_view(&tagged));
    bd_write_string(out, ",\"model\":", bd_view(&tagged));
    bd_write_count(out, ",\"size\":", version ? bd_version_infer(version)->resident_bytes : 0);
    bd_bytes_format(out, ",\"digest\":\"%016" PRIx64 "\",", version ? version->stamp : 0);
    write_facts(version ? bd_version_text(version) : &unknown, out);
    bd_bytes_text(out, "}");
}

/* Clients check a name against the list, so a hub id is listed too, as Ollama lists a model's copy. */
void bd_ollama_write_models(const bd_repository *repository, bool only_loaded, bd_bytes *out)
{
    bd_bytes_text(out, "{\"models\":[");
    size_t listed = 0;
    for (const bd_entry *entry = NULL; (entry = bd_repository_next_with_media(repository, entry));) {
        const bd_version *version = bd_entry_text(entry);
        if (version ? !version->servables[BD_TASK_EMBED] : only_loaded || !bd_entry_is_text_on_demand(entry))
            continue;
        bd_write_comma(out, listed++);
        write_listed(version, entry->name, out);
        const char *id = entry->hub_id;
        if (id && strcmp(id, entry->name) != 0 && bd_repository_resolve(repository, bd_string(id)) == entry) {
            bd_bytes_text(out, ",");
            write_listed(version, id, out);
        }
    }
    bd_bytes_text(out, "]}");
}

const bd_entry *bd_ollama_awaited(const bd_repository *repository, nd_string name)
{
    return bd_text_awaited(repository, plain_name(repository, name));
}

bd_status bd_ollama_show(const bd_repository *repository, nd_string name, bd_bytes *out, bd_error *err)
{
    bd_version *version;
    BD_TRY(find(repository, &(bd_text_request){BD_TASK_EMBED, .model = name}, &version, err));
    const bd_text_model *model = bd_version_text(version);
    bd_bytes_text(out, "{");
    write_facts(model, out);
    bd_write_count(out, ",\"model_info\":{\"general.architecture\":\"batchd\",\"batchd.context_length\":",
                   model->length_limits[BD_ROLE_NONE]);
    bd_write_count(out, ",\"batchd.embedding_length\":", model->readout.dimensions);
    bd_bytes_text(out, "}}");
    return BD_OK;
}
