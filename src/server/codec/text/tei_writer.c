/* Writes the replies of Text Embeddings Inference. */
#include "server/codec/text/apis.h"
#include "server/codec/text/lookup.h"
#include "server/codec/text/tei.h"
#include "server/codec/text/values.h"

enum {
    SPARSE_BYTES = 40, /* of an index and its value */
};

size_t bd_tei_reply_size(const bd_text_request *request)
{
    if (request->style & BD_TEI_SIMILARITY)
        return request->count * BD_DECIMAL_BYTES;
    if (request->task == BD_TASK_EMBED || request->task == BD_TASK_RERANK)
        return bd_text_reply_size(request);
    size_t each = request->task == BD_TASK_SPARSE ? SPARSE_BYTES : BD_ENTRY_BYTES;
    if (request->task == BD_TASK_TOKEN_VECTORS)
        each = request->readout.dimensions * BD_DECIMAL_BYTES + sizeof "[]";
    return request->count * sizeof "[]" + request->item_count * each + request->string_bytes;
}

/* The vectors have unit length, so their products are the cosines. */
static void write_similarities(const bd_text_request *request, const float *vectors, bd_bytes *out)
{
    size_t size = request->readout.dimensions, count = request->count - 1;
    bd_bytes_text(out, "[");
    for (size_t i = 0; i < count; i++) {
        double sum = 0;
        for (size_t j = 0; j < size; j++)
            sum += (double)vectors[i * size + j] * vectors[count * size + j];
        bd_write_float(out, i ? "," : "", (float)sum);
    }
    bd_bytes_text(out, "]");
}

static void write_ranking(const bd_text_request *request, const bd_text_rank *ranking, bd_bytes *out)
{
    bd_bytes_text(out, "[");
    for (size_t i = 0; i < request->count && (!request->top_n || i < request->top_n); i++) {
        bd_write_comma(out, i);
        bd_write_count(out, "{\"index\":", ranking[i].index);
        if (request->returns_documents)
            bd_write_string(out, ",\"text\":", bd_text_at(request, ranking[i].index)->source);
        bd_write_float(out, ",\"score\":", ranking[i].score);
        bd_bytes_text(out, "}");
    }
    bd_bytes_text(out, "]");
}

/* Each of these writes an item, all but its closing brace. */
typedef void item_writer(const bd_text_result *result, size_t index, bd_bytes *out);

static void write_label(const bd_text_result *result, size_t index, bd_bytes *out)
{
    bd_write_string(out, "{\"label\":", result->labels[index].label);
    bd_write_float(out, ",\"score\":", result->labels[index].score);
}

static void write_entity(const bd_text_result *result, size_t index, bd_bytes *out)
{
    const bd_entity *entity = &result->entities[index];
    bd_write_string(out, "{\"entity_group\":", entity->group);
    bd_write_float(out, ",\"score\":", entity->score);
    bd_write_string(out, ",\"word\":", entity->word);
    bd_write_count(out, ",\"start\":", entity->start);
    bd_write_count(out, ",\"end\":", entity->end);
}

static void write_sparse_value(const bd_text_result *result, size_t index, bd_bytes *out)
{
    bd_write_count(out, "{\"index\":", result->values[index].index);
    bd_write_float(out, ",\"value\":", result->values[index].value);
}

static void write_token(const bd_text_result *result, size_t index, bd_bytes *out)
{
    const bd_text_token *token = &result->tokens[index];
    bd_write_count(out, "{\"id\":", (uint64_t)token->id);
    bd_write_string(out, ",\"text\":", token->text);
    if (token->is_special) {
        bd_bytes_text(out, ",\"special\":true,\"start\":null,\"stop\":null");
    } else {
        bd_write_count(out, ",\"special\":false,\"start\":", token->start);
        bd_write_count(out, ",\"stop\":", token->end);
    }
}

static void write_result(const bd_text_request *request, const bd_text_result *result, bd_bytes *out)
{
    static item_writer *const writers[BD_TASK_COUNT] = {
        [BD_TASK_CLASSIFY] = write_label,
        [BD_TASK_ENTITIES] = write_entity,
        [BD_TASK_SPARSE] = write_sparse_value,
        [BD_TASK_TOKENIZE] = write_token,
    };
    if (request->task == BD_TASK_TOKEN_VECTORS) {
        bd_write_vectors(out, result->vectors, result->count, request->readout.dimensions, bd_write_decimals);
        return;
    }
    bd_bytes_text(out, "[");
    for (size_t i = 0; i < result->count; i++) {
        bd_write_comma(out, i);
        writers[request->task](result, i, out);
        bd_bytes_text(out, "}");
    }
    bd_bytes_text(out, "]");
}

static void write_results(const bd_text_request *request, const bd_text_result *results, bd_bytes *out)
{
    bool is_lone = request->style & BD_TEI_LONE;
    bd_bytes_text(out, is_lone ? "" : "[");
    for (size_t i = 0; i < request->count; i++) {
        bd_write_comma(out, i);
        write_result(request, &results[i], out);
    }
    bd_bytes_text(out, is_lone ? "" : "]");
}

bd_status bd_tei_write(const bd_text_request *request, const bd_text_answer *answer, bd_bytes *out,
                       bd_error *err)
{
    if (!bd_bytes_room(out, bd_tei_reply_size(request)))
        return bd_no_memory(err);
    if (request->style & BD_TEI_SIMILARITY)
        write_similarities(request, answer->vectors, out);
    else if (request->task == BD_TASK_EMBED)
        bd_write_vectors(out, answer->vectors, request->count, request->readout.dimensions,
                         bd_write_decimals);
    else if (request->task == BD_TASK_RERANK)
        write_ranking(request, answer->ranking, out);
    else
        write_results(request, answer->results, out);
    return bd_check_written(out, err);
}

static void write_labels(const bd_labels *labels, bd_bytes *out)
{
    bd_bytes_text(out, "\"id2label\":{");
    for (size_t i = 0; i < labels->count; i++) {
        bd_write_count(out, i ? ",\"" : "\"", i);
        bd_write_string(out, "\":", labels->names[i]);
    }
    bd_bytes_text(out, "},\"label2id\":{");
    for (size_t i = 0; i < labels->count; i++) {
        bd_write_string(out, i ? "," : "", labels->names[i]);
        bd_write_count(out, ":", i);
    }
    bd_bytes_text(out, "}");
}

static void write_model_type(const bd_text_model *model, bd_bytes *out)
{
    if (model->task == BD_TASK_SPARSE) {
        bd_bytes_text(out, "{\"embedding\":{\"pooling\":\"splade\"");
    } else if (model->task == BD_TASK_EMBED) {
        bd_bytes_text(out, "{\"embedding\":{\"pooling\":\"");
        bd_text_model_write_pooling(model, out);
        bd_bytes_text(out, "\"");
    } else {
        bd_bytes_text(out, model->task == BD_TASK_RERANK ? "{\"reranker\":{" : "{\"classifier\":{");
        write_labels(&model->labels, out);
    }
    bd_bytes_text(out, "}}");
}

bd_status bd_tei_info(const bd_repository *repository, nd_string name, const bd_config *config, bd_bytes *out,
                      bd_error *err)
{
    bd_version *version;
    BD_TRY(bd_text_find(repository, name, 1U << BD_TASK_TOKENIZE, BD_TEI_IF_SEVERAL, &version, err));
    const bd_text_model *model = bd_version_text(version);
    uint64_t length = model->length_limits[BD_ROLE_NONE], texts = bd_config_number(config, BD_KEY_MAX_TEXTS);
    bd_write_string(out, "{\"model_id\":", bd_string(version->hub_id ? version->hub_id : version->name));
    bd_write_string(out, ",\"served_model_name\":", bd_string(version->name));
    bd_bytes_text(out, ",\"model_sha\":null,\"model_dtype\":\"float32\",\"model_type\":");
    write_model_type(model, out);
    bd_write_count(out, ",\"max_concurrent_requests\":",
                   bd_config_model_number(config, version->name, BD_KEY_QUEUE_LIMIT));
    bd_write_count(out, ",\"max_input_length\":", length);
    bd_write_count(out, ",\"max_batch_tokens\":", length * texts);
    bd_write_count(out, ",\"max_batch_requests\":null,\"max_client_batch_size\":", texts);
    bd_bytes_text(out, model->truncation == BD_TRUNCATE_NEVER ? ",\"auto_truncate\":false"
                                                              : ",\"auto_truncate\":true");
    bd_bytes_text(out, ",\"tokenization_workers\":1,\"version\":\"" BD_VERSION
                       "\",\"sha\":null,\"docker_label\":null}");
    return BD_OK;
}
