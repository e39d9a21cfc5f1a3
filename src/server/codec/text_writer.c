#include "server/codec/text.h"

#include <inttypes.h>
#include <math.h>
#include <openssl/evp.h>

#include "base/float_text.h"
#include "serving/format/json_writer.h"
#include "serving/tasks/text_model.h"

enum {
    ENTRY_BYTES = 80,
    DECIMAL_BYTES = 14, /* of a float and its comma */
    BASE64_BYTES = 6,
};

size_t bd_text_reply_size(const bd_text_request *request)
{
    size_t size = request->count * (ENTRY_BYTES + request->readout.dimensions *
                                                      (request->is_base64 ? BASE64_BYTES : DECIMAL_BYTES));
    for (size_t i = 0; i < request->count && request->returns_documents; i++)
        size += bd_json_string_size(bd_text_at(request, i)->source);
    return size;
}

static void write_vector(float *vector, size_t size, bool is_base64, bd_bytes *out)
{
    if (!is_base64) {
        nd_array array = nd_borrow(vector, ND_F32, ND_SHAPE((int64_t)size));
        bd_json_write_data(out, &array);
        return;
    }
    bd_bytes_text(out, "\"");
    char *room = bd_bytes_room(out, (size + 1) * BASE64_BYTES);
    if (room)
        out->size +=
            (size_t)EVP_EncodeBlock((uint8_t *)room, (uint8_t *)vector, (int)(size * sizeof *vector));
    bd_bytes_text(out, "\"");
}

static void write_embeddings(const bd_text_request *request, float *vectors, bd_bytes *out)
{
    bd_bytes_text(out, "{\"object\":\"list\",\"data\":[");
    for (size_t i = 0; i < request->count; i++) {
        bd_bytes_text(out, i ? "," : "");
        bd_bytes_text(out, "{\"object\":\"embedding\",\"index\":");
        bd_bytes_unsigned(out, i);
        bd_bytes_text(out, ",\"embedding\":");
        write_vector(vectors + i * request->readout.dimensions, request->readout.dimensions,
                     request->is_base64, out);
        bd_bytes_text(out, "}");
    }
}

static void write_result(const bd_text_request *request, bd_text_rank result, bd_bytes *out)
{
    bd_bytes_text(out, "{\"index\":");
    bd_bytes_unsigned(out, result.index);
    bd_bytes_text(out, ",\"relevance_score\":");
    char digits[BD_FLOAT_TEXT_SIZE];
    if (isfinite(result.score))
        bd_bytes_add(out, digits, bd_format_f32(result.score, digits));
    else
        bd_bytes_text(out, isnan(result.score) ? "\"NaN\""
                           : result.score > 0  ? "\"Infinity\""
                                               : "\"-Infinity\"");
    if (request->returns_documents) {
        bd_bytes_text(out, ",\"document\":{\"text\":");
        bd_json_write_string(out, bd_text_at(request, result.index)->source);
        bd_bytes_text(out, "}");
    }
    bd_bytes_text(out, "}");
}

static void write_ranking(const bd_text_request *request, const bd_text_rank *ranking, bd_bytes *out)
{
    bd_bytes_text(out, "{\"results\":[");
    for (size_t i = 0; i < request->count && (!request->top_n || i < request->top_n); i++) {
        bd_bytes_text(out, i ? "," : "");
        write_result(request, ranking[i], out);
    }
}

bd_status bd_text_reply_write(const bd_text_request *request, const bd_text_answer *answer, bd_bytes *out,
                              bd_error *err)
{
    if (!bd_bytes_room(out, bd_text_reply_size(request)))
        return bd_no_memory(err);
    if (request->task == BD_TASK_EMBED)
        write_embeddings(request, answer->vectors, out);
    else
        write_ranking(request, answer->ranking, out);
    bd_bytes_text(out, "],\"model\":");
    bd_json_write_string(out, bd_string(answer->model));
    bd_bytes_text(out, ",\"usage\":{\"prompt_tokens\":");
    bd_bytes_unsigned(out, request->token_count);
    bd_bytes_text(out, ",\"total_tokens\":");
    bd_bytes_unsigned(out, request->token_count);
    bd_bytes_text(out, "}}");
    return out->has_failed ? bd_no_memory(err) : BD_OK;
}

void bd_text_model_describe(const bd_text_model *model, bd_bytes *out)
{
    static const char *const lengths[BD_ROLE_COUNT] = {"max", "query", "document"};
    bd_bytes_text(out, "{\"id\":");
    bd_json_write_string(out, bd_string(model->servable.name));
    bd_bytes_format(out,
                    ",\"object\":\"model\",\"created\":%" PRId64 ",\"owned_by\":\"batchd\",\"task\":\"%s\"",
                    model->created, model->task == BD_TASK_EMBED ? "embed" : "rerank");
    for (bd_text_role role = 0; role < BD_ROLE_COUNT; role++)
        if (role == BD_ROLE_NONE || bd_text_model_has_own_length(model, role))
            bd_bytes_format(out, ",\"%s_length\":%zu", lengths[role], model->length_limits[role]);
    if (model->task == BD_TASK_EMBED) {
        bd_bytes_text(out, ",\"pooling\":\"");
        bd_text_model_write_pooling(model, out);
        bd_bytes_format(out, "\",\"dimensions\":%zu", model->readout.dimensions);
    }
    bd_bytes_format(
        out, ",\"normalize\":%s,\"prompts\":", model->readout.scaling == BD_SCALE_NONE ? "false" : "true");
    bd_prompts_write(&model->prompts, out);
    bd_bytes_text(out, ",\"prompt_name\":");
    if (model->prompts.default_prompt)
        bd_json_write_string(out, bd_string(model->prompts.default_prompt->name));
    else
        bd_bytes_text(out, "null");
    bd_bytes_text(out, ",\"guessed\":[");
    const char *guesses[] = {model->guesses.length ? "max_length" : NULL,
                             model->guesses.pooling ? "pooling" : NULL,
                             model->guesses.prompts ? "prompts" : NULL};
    for (size_t i = 0, count = 0; i < BD_COUNT(guesses); i++)
        if (guesses[i])
            bd_bytes_format(out, "%s\"%s\"", count++ ? "," : "", guesses[i]);
    bd_bytes_text(out, "]}");
}
