#include "serving/text_settings/architecture.h"

#include "model/import/hub/hub.h"

static bool has_suffix(const char *text, const char *suffix)
{
    size_t size = strlen(text), suffix_size = strlen(suffix);
    return size >= suffix_size && strcmp(text + size - suffix_size, suffix) == 0;
}

static const char *class_of(const cJSON *config)
{
    const char *name = cJSON_GetStringValue(bd_json_first(bd_json_member(config, "architectures")));
    return name ? name : "";
}

bd_head bd_architecture_head(const cJSON *config)
{
    const char *name = class_of(config);
    if (has_suffix(name, "ForTokenClassification"))
        return BD_HEAD_TOKENS;
    if (strstr(name, "Classification"))
        return BD_HEAD_SEQUENCE;
    if (has_suffix(name, "ForMaskedLM"))
        return BD_HEAD_MASKED_LM;
    return *name ? BD_HEAD_NONE : BD_HEAD_AUTO;
}

/* An export may be of a family that batchd cannot build itself. */
static bool counts_from_padding(const char *family)
{
    return strstr(family, "roberta") || bd_is_listed(family, BD_NAMES("camembert", "data2vec-text", "ibert",
                                                                      "longformer", "luke", "mpnet", "xmod"));
}

static bd_status read_positions(const cJSON *config, bd_architecture *out, bd_error *err)
{
    const char *family = bd_json_text(config, "model_type");
    const cJSON *padding = bd_json_member(config, "pad_token_id");
    out->padding_id = counts_from_padding(family) ? 1 : -1;
    if (counts_from_padding(family) && padding && strcmp(family, "mpnet") != 0) /* which ignores the key */
        BD_TRY(bd_json_whole(padding, "pad_token_id", &out->padding_id, err));
    BD_TRY(bd_settings_length(config, "n_positions", &out->positions, err));
    BD_TRY(bd_settings_length(config, "max_position_embeddings", &out->positions, err));
    size_t skipped = (size_t)((int64_t)out->padding_id + 1);
    if (out->positions > skipped)
        out->positions -= skipped;
    size_t of_family = config ? bd_hub_positions(config) : 0;
    if (of_family)
        out->positions = BD_MIN(of_family, (size_t)BD_LONGEST_LENGTH);
    return BD_OK;
}

/* The names' sizes are known, and the text holds them one after another. */
static bd_status point_at_names(bd_labels *labels, bd_error *err)
{
    const char *next = bd_bytes_room(&labels->text, 1) ? labels->text.data : NULL;
    if (!next || labels->text.has_failed)
        return bd_no_memory(err);
    for (size_t i = 0; i < labels->count; next += labels->names[i++].size)
        labels->names[i].bytes = next;
    return BD_OK;
}

static bd_status make_names(bd_labels *labels, size_t count, bd_error *err)
{
    bd_labels_release(labels);
    labels->names = calloc(count + 1, sizeof *labels->names);
    labels->count = labels->names ? count : 0;
    return labels->names ? BD_OK : bd_no_memory(err);
}

bd_status bd_labels_number(bd_labels *labels, size_t count, bd_error *err)
{
    BD_TRY(make_names(labels, count, err));
    for (size_t i = 0; i < count; i++) {
        size_t before = labels->text.size;
        bd_bytes_text(&labels->text, "LABEL_");
        bd_bytes_unsigned(&labels->text, i);
        labels->names[i].size = labels->text.size - before;
    }
    return point_at_names(labels, err);
}

static bd_status read_labels(const cJSON *names, bd_labels *labels, bd_error *err)
{
    BD_TRY(make_names(labels, (size_t)cJSON_GetArraySize(names), err));
    BD_AUTO_FREE const cJSON **items = calloc(labels->count + 1, sizeof(cJSON *));
    if (!items)
        return bd_no_memory(err);
    BD_JSON_EACH (item, names) {
        char *rest;
        size_t id = strtoull(item->string, &rest, 10);
        if (rest == item->string || *rest || id >= labels->count || items[id])
            return bd_fail(err, BD_INVALID, "expected each of the keys 0 to %zu once, but got \"%s\"",
                           labels->count - 1, bd_quote(bd_string(item->string)).text);
        if (!cJSON_IsString(item) && !cJSON_IsNumber(item))
            return bd_fail(err, BD_INVALID, "expected a string for \"%zu\"", id);
        items[id] = item;
    }
    for (size_t i = 0; i < labels->count; i++) {
        const char *name = cJSON_GetStringValue(items[i]);
        size_t before = labels->text.size;
        if (name)
            bd_bytes_text(&labels->text, name);
        else
            bd_bytes_format(&labels->text, "%.17g", cJSON_GetNumberValue(items[i]));
        labels->names[i].size = labels->text.size - before;
    }
    return point_at_names(labels, err);
}

static bd_status read_problem(const cJSON *config, bd_architecture *out, bd_error *err)
{
    const char *problem = "single_label_classification";
    BD_TRY(bd_settings_string(config, "problem_type", &problem, err));
    if (strcmp(problem, "regression") == 0)
        out->score_function = BD_SCORE_LOGIT;
    else if (strcmp(problem, "multi_label_classification") == 0)
        out->score_function = BD_SCORE_SIGMOID;
    else if (strcmp(problem, "single_label_classification") != 0)
        return bd_settings_refuse(bd_json_member(config, "problem_type"), err);
    const cJSON *names = NULL;
    BD_TRY(bd_settings_object(config, "id2label", &names, err));
    if (names && read_labels(names, &out->labels, err) != BD_OK)
        return bd_error_prefix(err, "id2label");
    return BD_OK;
}

bd_status bd_architecture_read(const cJSON *config, bd_architecture *out, bd_error *err)
{
    const cJSON *types = bd_json_member(config, "type_vocab_size"),
                *words = bd_json_member(config, "vocab_size");
    *out = (bd_architecture){
        .vocabulary_size = cJSON_IsNumber(words) && words->valueint > 0 ? (size_t)words->valueint : 0,
        .has_token_types =
            types ? cJSON_GetNumberValue(types) > 1
                  : bd_is_listed(bd_json_text(config, "model_type"), BD_NAMES("", "bert", "electra")),
        .is_causal = has_suffix(class_of(config), "ForCausalLM") &&
                     !cJSON_IsFalse(bd_json_member(config, "is_causal")),
        .head = bd_architecture_head(config),
    };
    if (read_problem(config, out, &out->label_error) != BD_OK)
        bd_labels_release(&out->labels);
    return read_positions(config, out, err);
}

void bd_architecture_release(bd_architecture *architecture)
{
    bd_labels_release(&architecture->labels);
}
