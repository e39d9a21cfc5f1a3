
#include "base/log.h"
#include "serving/format/json_writer.h"
#include "serving/tasks/text_model.h"

void bd_text_model_write_pooling(const bd_text_model *model, bd_bytes *out)
{
    bd_bytes_text(out, model->poolings.count ? "" : "graph");
    for (size_t i = 0; i < model->poolings.count; i++)
        bd_bytes_format(out, "%s%s", i ? "+" : "", bd_pooling_name(model->poolings.items[i]));
}

bool bd_text_model_has_own_length(const bd_text_model *model, bd_text_role role)
{
    return model->task == BD_TASK_EMBED && model->length_limits[role] != model->length_limits[BD_ROLE_NONE];
}

static void log_output(const bd_text_model *model, bd_bytes *line)
{
    bool normalizes = model->readout.scaling != BD_SCALE_NONE;
    if (model->task == BD_TASK_RERANK) {
        bd_bytes_text(line, normalizes ? "; scores are the sigmoid of its output" : "; scores are logits");
        return;
    }
    bd_bytes_text(line, "; pooling ");
    bd_text_model_write_pooling(model, line);
    bd_bytes_format(line, "%s; %zu dimensions, %snormalized", model->guesses.pooling ? " (a guess)" : "",
                    model->readout.dimensions, normalizes ? "" : "not ");
}

void bd_text_model_log(const bd_text_model *model)
{
    BD_AUTO_BYTES line = {0};
    bd_bytes_text(&line, model->guesses.length ? " (a guess)" : "");
    for (bd_text_role role = 0; role < BD_ROLE_COUNT; role++)
        if (bd_text_model_has_own_length(model, role))
            bd_bytes_format(&line, ", %s of %zu", role == BD_ROLE_QUERY ? "queries" : "documents",
                            model->length_limits[role]);
    log_output(model, &line);
    if (model->prompts.default_prompt) {
        bd_bytes_text(&line, "; prompt_name ");
        bd_json_write_string(&line, bd_string(model->prompts.default_prompt->name));
    }
    bd_bytes_text(&line, model->prompts.count ? "; prompts " : "; no prompts");
    if (model->prompts.count)
        bd_prompts_write(&model->prompts, &line);
    bd_bytes_text(&line, model->guesses.prompts ? " (a guess)" : "");
    bd_log(BD_LOG_INFO, "model \"%s\": %s texts of up to %zu tokens%.*s", model->servable.name,
           model->task == BD_TASK_EMBED ? "embeds" : "reranks", model->length_limits[BD_ROLE_NONE],
           (int)line.size, line.size ? line.data : "");
}

const char *bd_task_name(bd_task task)
{
    return (const char *[]){"infer",    "embed",         "rerank", "classify",
                            "entities", "token_vectors", "sparse", "tokenize"}[task];
}

const char *bd_task_model_noun(bd_task task)
{
    return (const char *[]){"a model",          "an embedding model", "a cross-encoder",
                            "a classifier",     "a token classifier", "an embedding model",
                            "a sparse encoder", "a text model"}[task];
}

void bd_text_model_write_facts(const bd_text_model *model, bd_bytes *out)
{
    static const char *const lengths[BD_ROLE_COUNT] = {"max", "query", "document"};
    bd_bytes_format(out, "\"task\":\"%s\"", bd_task_name(model->task));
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
    bd_bytes_text(out, "]");
}
