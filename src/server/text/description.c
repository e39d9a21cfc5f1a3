#include "server/text/description.h"

#include "base/log.h"
#include "server/codec/json_writer.h"

static const char *const length_names[BD_ROLE_COUNT] = {"max_length", "query_length", "document_length"};

static void write_pooling(const bd_text_model *model, bd_bytes *out)
{
    bd_bytes_text(out, model->poolings.count ? "" : "graph");
    for (size_t i = 0; i < model->poolings.count; i++) {
        bd_bytes_text(out, i ? "+" : "");
        bd_bytes_text(out, bd_pooling_name(model->poolings.items[i]));
    }
}

static bool has_own_length(const bd_text_model *model, bd_text_role role)
{
    return model->task == BD_TEXT_EMBED && model->length_limits[role] != model->length_limits[BD_ROLE_NONE];
}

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

void bd_text_model_describe(const bd_version *version, bd_bytes *out)
{
    const bd_text_model *model = version->text;
    bd_bytes_text(out, "{\"id\":");
    bd_json_write_string(out, bd_string(version->name));
    bd_bytes_text(out, ",\"object\":\"model\",\"created\":");
    bd_bytes_signed(out, model->created);
    bd_bytes_text(out, ",\"owned_by\":\"batchd\",\"task\":");
    bd_bytes_text(out, model->task == BD_TEXT_EMBED ? "\"embed\"" : "\"rerank\"");
    for (bd_text_role role = 0; role < BD_ROLE_COUNT; role++) {
        if (role == BD_ROLE_NONE || has_own_length(model, role)) {
            write_key(length_names[role], out);
            bd_bytes_unsigned(out, model->length_limits[role]);
        }
    }
    if (model->task == BD_TEXT_EMBED) {
        bd_bytes_text(out, ",\"pooling\":\"");
        write_pooling(model, out);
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

static void log_output(const bd_text_model *model, bd_bytes *line)
{
    bool normalizes = model->readout.scaling != BD_SCALE_NONE;
    if (model->task == BD_TEXT_RERANK) {
        bd_bytes_text(line, normalizes ? "; scores are the sigmoid of its output" : "; scores are logits");
        return;
    }
    bd_bytes_text(line, "; pooling ");
    write_pooling(model, line);
    bd_bytes_text(line, model->guesses.pooling ? " (a guess); " : "; ");
    bd_bytes_unsigned(line, model->readout.dimensions);
    bd_bytes_text(line, normalizes ? " dimensions, normalized" : " dimensions, not normalized");
}

void bd_text_model_log(const bd_version *version)
{
    const bd_text_model *model = version->text;
    BD_AUTO_BYTES line = {0};
    bd_bytes_text(&line, model->guesses.length ? " (a guess)" : "");
    for (bd_text_role role = 0; role < BD_ROLE_COUNT; role++) {
        if (has_own_length(model, role)) {
            bd_bytes_text(&line, role == BD_ROLE_QUERY ? ", queries of " : ", documents of ");
            bd_bytes_unsigned(&line, model->length_limits[role]);
        }
    }
    log_output(model, &line);
    if (model->prompts.usual) {
        bd_bytes_text(&line, "; prompt_name ");
        bd_json_write_string(&line, bd_string(model->prompts.usual->name));
    }
    bd_bytes_text(&line, model->prompts.count ? "; prompts " : "; no prompts");
    if (model->prompts.count)
        bd_prompts_write(&model->prompts, &line);
    bd_bytes_text(&line, model->guesses.prompts ? " (a guess)" : "");
    bd_log(BD_LOG_INFO, "model \"%s\": %s texts of up to %zu tokens%.*s", version->name,
           model->task == BD_TEXT_EMBED ? "embeds" : "reranks", model->length_limits[BD_ROLE_NONE],
           (int)line.size, line.size ? line.data : "");
}
