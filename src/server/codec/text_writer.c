#include "server/codec/text.h"

#include <math.h>
#include <openssl/evp.h>

#include "base/float_text.h"
#include "serving/format/json_writer.h"
#include "serving/tasks/text_description.h"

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
        nd_array array = nd_borrow(vector, ND_F32, &(nd_shape){.rank = 1, .dims = {(int64_t)size}});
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

typedef struct ranked {
    float logit;
    size_t index;
} ranked;

/* The best first, and equals in the order given. Logits stay apart where their sigmoids would be equal. */
static int compare_ranked(const void *first, const void *second)
{
    const ranked *a = first, *b = second;
    float left = fmaxf(a->logit, -INFINITY), right = fmaxf(b->logit, -INFINITY); /* NaN goes last */
    return left != right ? (left > right ? -1 : 1) : (a->index > b->index) - (a->index < b->index);
}

static void write_result(const bd_text_request *request, ranked result, bd_bytes *out)
{
    bd_bytes_text(out, "{\"index\":");
    bd_bytes_unsigned(out, result.index);
    bd_bytes_text(out, ",\"relevance_score\":");
    float score = request->readout.scaling == BD_SCALE_UNIT ? (float)(1 / (1 + exp(-(double)result.logit)))
                                                            : result.logit;
    char digits[BD_FLOAT_TEXT_SIZE];
    if (isfinite(score))
        bd_bytes_add(out, digits, bd_format_f32(score, digits));
    else
        bd_bytes_text(out, isnan(score) ? "\"NaN\"" : score > 0 ? "\"Infinity\"" : "\"-Infinity\"");
    if (request->returns_documents) {
        bd_bytes_text(out, ",\"document\":{\"text\":");
        bd_json_write_string(out, bd_text_at(request, result.index)->source);
        bd_bytes_text(out, "}");
    }
    bd_bytes_text(out, "}");
}

static bd_status write_ranking(const bd_text_request *request, const float *logits, bd_bytes *out,
                               bd_error *err)
{
    nd_buffer *memory;
    BD_TRY(nd_buffer_new(request->count * sizeof(ranked), &memory, err));
    ranked *ranking = nd_buffer_data(memory);
    for (size_t i = 0; i < request->count; i++)
        ranking[i] = (ranked){logits[i], i};
    qsort(ranking, request->count, sizeof *ranking, compare_ranked);
    bd_bytes_text(out, "{\"results\":[");
    for (size_t i = 0; i < request->count && (!request->top_n || i < request->top_n); i++) {
        bd_bytes_text(out, i ? "," : "");
        write_result(request, ranking[i], out);
    }
    nd_buffer_release(memory);
    return BD_OK;
}

bd_status bd_text_reply_write(const bd_text_request *request, const char *model, float *answers,
                              bd_bytes *out, bd_error *err)
{
    if (!bd_bytes_room(out, bd_text_reply_size(request)))
        return bd_no_memory(err);
    if (request->task == BD_TASK_EMBED)
        write_embeddings(request, answers, out);
    else
        BD_TRY(write_ranking(request, answers, out, err));
    bd_bytes_text(out, "],\"model\":");
    bd_json_write_string(out, bd_string(model));
    bd_bytes_text(out, ",\"usage\":{\"prompt_tokens\":");
    bd_bytes_unsigned(out, request->token_count);
    bd_bytes_text(out, ",\"total_tokens\":");
    bd_bytes_unsigned(out, request->token_count);
    bd_bytes_text(out, "}}");
    return out->has_failed ? bd_no_memory(err) : BD_OK;
}

static const char *const length_names[BD_ROLE_COUNT] = {"max_length", "query_length", "document_length"};

static void write_key(const char *key, bd_bytes *out)
{
    bd_bytes_text(out, ",\"");
    bd_bytes_text(out, key);
    bd_bytes_text(out, "\":");
}

static void write_guesses(const bd_text_model *model, bd_bytes *out)
{
    const char *names[] = {model->guesses.length ? "max_length" : NULL,
                           model->guesses.pooling ? "pooling" : NULL,
                           model->guesses.prompts ? "prompts" : NULL};
    bd_bytes_text(out, "[");
    for (size_t i = 0, count = 0; i < BD_COUNT(names); i++) {
        if (names[i]) {
            bd_bytes_text(out, count++ ? "," : "");
            bd_json_write_string(out, bd_string(names[i]));
        }
    }
    bd_bytes_text(out, "]");
}

void bd_text_model_describe(const bd_text_model *model, bd_bytes *out)
{
    bd_bytes_text(out, "{\"id\":");
    bd_json_write_string(out, bd_string(model->servable.name));
    bd_bytes_text(out, ",\"object\":\"model\",\"created\":");
    bd_bytes_signed(out, model->created);
    bd_bytes_text(out, ",\"owned_by\":\"batchd\",\"task\":");
    bd_bytes_text(out, model->task == BD_TASK_EMBED ? "\"embed\"" : "\"rerank\"");
    for (bd_text_role role = 0; role < BD_ROLE_COUNT; role++) {
        if (role == BD_ROLE_NONE || bd_text_model_has_own_length(model, role)) {
            write_key(length_names[role], out);
            bd_bytes_unsigned(out, model->length_limits[role]);
        }
    }
    if (model->task == BD_TASK_EMBED) {
        bd_bytes_text(out, ",\"pooling\":\"");
        bd_text_model_write_pooling(model, out);
        bd_bytes_text(out, "\",\"dimensions\":");
        bd_bytes_unsigned(out, model->readout.dimensions);
    }
    write_key("normalize", out);
    bd_bytes_text(out, model->readout.scaling == BD_SCALE_NONE ? "false" : "true");
    write_key("prompts", out);
    bd_prompts_write(&model->prompts, out);
    write_key("prompt_name", out);
    if (model->prompts.usual)
        bd_json_write_string(out, bd_string(model->prompts.usual->name));
    else
        bd_bytes_text(out, "null");
    write_key("guessed", out);
    write_guesses(model, out);
    bd_bytes_text(out, "}");
}
