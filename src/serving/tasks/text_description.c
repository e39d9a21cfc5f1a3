/* What a text model does, for the log and for /v1/models. */
#include "base/log.h"
#include "serving/format/json_writer.h"
#include "serving/tasks/task.h"

enum {
    LOGGED_LABELS = 10
};

static const char *const score_names[] = {
    [BD_SCORE_SOFTMAX] = "softmax", [BD_SCORE_SIGMOID] = "sigmoid", [BD_SCORE_LOGIT] = "logit"};

static bool gives_vectors(const bd_text_model *model)
{
    return !model->labels.count;
}

/* A cross-encoder's one label says nothing. */
static bool shows_labels(const bd_text_model *model)
{
    return model->labels.count && model->task != BD_TASK_RERANK;
}

static const char *scores_of(const bd_text_model *model)
{
    return score_names[model->task == BD_TASK_ENTITIES ? BD_SCORE_SOFTMAX : model->readout.score_function];
}

static bool has_own_length(const bd_text_model *model, bd_text_role role)
{
    return gives_vectors(model) && model->length_limits[role] != model->length_limits[BD_ROLE_NONE];
}

void bd_text_model_write_pooling(const bd_text_model *model, bd_bytes *out)
{
    const bd_poolings *poolings = &model->modules.poolings;
    bd_bytes_text(out, poolings->count ? "" : model->modules.is_splade ? "splade" : "graph");
    for (size_t i = 0; i < poolings->count; i++)
        bd_bytes_format(out, "%s%s", i ? "+" : "", bd_pooling_name(poolings->items[i]));
}

/* As a JSON list. */
static void write_layers(bd_text_layers layers, bd_bytes *out)
{
    static const char *const names[] = {[BD_TEXT_LAYER_DENSE] = "Dense",
                                        [BD_TEXT_LAYER_NORM] = "LayerNorm",
                                        [BD_TEXT_LAYER_UNIT_LENGTH] = "Normalize"};
    for (size_t i = 0; i < layers.count; i++)
        bd_bytes_format(out, "%s\"%s\"", i ? "," : "[", names[layers.items[i].kind]);
    bd_bytes_text(out, "]");
}

/* Each of the two lists that has any, after its own words. */
static void write_modules(const bd_modules *modules, const char *for_tokens, const char *for_text,
                          bd_bytes *out)
{
    const bd_text_layers lists[] = {modules->token_layers, modules->layers};
    for (size_t i = 0; i < BD_COUNT(lists); i++) {
        if (lists[i].count) {
            bd_bytes_text(out, i ? for_text : for_tokens);
            write_layers(lists[i], out);
        }
    }
}

/* The first `most` of them, as a JSON list. */
static void write_labels(const bd_labels *labels, size_t most, bd_bytes *out)
{
    for (size_t i = 0; i < BD_MIN(labels->count, most); i++) {
        bd_bytes_text(out, i ? "," : "[");
        bd_json_write_string(out, labels->names[i]);
    }
    bd_bytes_text(out, "]");
}

static const char *guess(bool is_guess)
{
    return is_guess ? " (a guess)" : "";
}

static void log_output(const bd_text_model *model, bd_bytes *line)
{
    bool normalizes = model->readout.scaling != BD_SCALE_NONE;
    if (gives_vectors(model) || model->modules.poolings.count) {
        bd_bytes_text(line, "; pooling ");
        bd_text_model_write_pooling(model, line);
        bd_bytes_text(line, guess(model->guesses.pooling));
    }
    write_modules(&model->modules, "; modules for tokens ", "; modules ", line);
    if (gives_vectors(model)) {
        bd_bytes_format(line, "; %zu dimensions, %snormalized", model->readout.dimensions,
                        normalizes ? "" : "not ");
    } else if (shows_labels(model)) {
        bd_bytes_format(line, "; scores by %s for %zu labels ", scores_of(model), model->labels.count);
        write_labels(&model->labels, LOGGED_LABELS, line);
        bd_bytes_format(line, "%s%s", model->labels.count > LOGGED_LABELS ? " and more" : "",
                        guess(model->guesses.labels));
    } else {
        bd_bytes_text(line, normalizes ? "; scores are the sigmoid of its output" : "; scores are logits");
    }
}

void bd_text_model_log(const bd_text_model *model)
{
    BD_AUTO_BYTES line = {0};
    bd_bytes_text(&line, guess(model->guesses.length));
    for (bd_text_role role = 0; role < BD_ROLE_COUNT; role++)
        if (has_own_length(model, role))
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
    bd_bytes_text(&line, guess(model->guesses.prompts));
    bd_log(BD_LOG_INFO, "model \"%s\": %s texts of up to %zu tokens%.*s", model->servable.name,
           bd_text_task_of(model->task)->verb, model->length_limits[BD_ROLE_NONE], (int)line.size,
           line.size ? line.data : "");
}

static void write_tasks(const bd_text_model *model, bd_bytes *out)
{
    bd_bytes_format(out, "\"task\":\"%s\",\"tasks\":[", bd_task_name(model->task));
    for (bd_task task = 0, count = 0; task < BD_TASK_COUNT; task++)
        if (bd_text_model_serves(model, task))
            bd_bytes_format(out, "%s\"%s\"", count++ ? "," : "", bd_task_name(task));
    bd_bytes_text(out, "]");
}

static void write_output(const bd_text_model *model, bd_bytes *out)
{
    if (gives_vectors(model) || model->modules.poolings.count) {
        bd_bytes_text(out, ",\"pooling\":\"");
        bd_text_model_write_pooling(model, out);
        bd_bytes_text(out, "\"");
    }
    write_modules(&model->modules, ",\"token_modules\":", ",\"modules\":", out);
    if (gives_vectors(model))
        bd_bytes_format(out, ",\"dimensions\":%zu", model->readout.dimensions);
    if (shows_labels(model)) {
        bd_bytes_format(out, ",\"scores\":\"%s\",\"labels\":", scores_of(model));
        write_labels(&model->labels, SIZE_MAX, out);
    } else {
        bd_bytes_format(out, ",\"normalize\":%s", model->readout.scaling == BD_SCALE_NONE ? "false" : "true");
    }
}

void bd_text_model_write_facts(const bd_text_model *model, bd_bytes *out)
{
    static const char *const lengths[BD_ROLE_COUNT] = {"max", "query", "document"};
    write_tasks(model, out);
    for (bd_text_role role = 0; role < BD_ROLE_COUNT; role++)
        if (role == BD_ROLE_NONE || has_own_length(model, role))
            bd_bytes_format(out, ",\"%s_length\":%zu", lengths[role], model->length_limits[role]);
    write_output(model, out);
    bd_bytes_text(out, ",\"prompts\":");
    bd_prompts_write(&model->prompts, out);
    bd_bytes_text(out, ",\"prompt_name\":");
    if (model->prompts.default_prompt)
        bd_json_write_string(out, bd_string(model->prompts.default_prompt->name));
    else
        bd_bytes_text(out, "null");
    bd_bytes_text(out, ",\"guessed\":[");
    const char *guesses[] = {
        model->guesses.length ? "max_length" : NULL, model->guesses.pooling ? "pooling" : NULL,
        model->guesses.prompts ? "prompts" : NULL, model->guesses.labels ? "labels" : NULL};
    for (size_t i = 0, count = 0; i < BD_COUNT(guesses); i++)
        if (guesses[i])
            bd_bytes_format(out, "%s\"%s\"", count++ ? "," : "", guesses[i]);
    bd_bytes_text(out, "]");
}
