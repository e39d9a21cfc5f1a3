#include "model/import/hub/family.h"

#include <inttypes.h>
#include <stdio.h>

static const struct family {
    const char *model_type;
    bd_describe_fn *describe;
    bool follows_own_code; /* its published checkpoints name code of their own, and this describes that too */
} families[] = {
    {"bert", bd_describe_bert},
    {"camembert", bd_describe_roberta},
    {"deberta-v2", bd_describe_deberta},
    {"distilbert", bd_describe_distilbert},
    {"electra", bd_describe_electra},
    {"gemma3_text", bd_describe_gemma3},
    {"modernbert", bd_describe_modernbert},
    {"mpnet", bd_describe_mpnet},
    {"nomic_bert", bd_describe_nomic_bert, true},
    {"qwen2", bd_describe_qwen2},
    {"qwen3", bd_describe_qwen3},
    {"roberta", bd_describe_roberta},
    {"xlm-roberta", bd_describe_roberta},
};

static bd_status find_family(const cJSON *config, const struct family **out, bd_error *err)
{
    const char *type = bd_json_text(config, "model_type");
    char known[BD_MESSAGE_SIZE / 4] = "";
    for (size_t i = 0, size = 0; i < BD_COUNT(families); i++) {
        *out = &families[i];
        if (strcmp(type, families[i].model_type) == 0)
            return BD_OK;
        size += (size_t)snprintf(known + size, sizeof known - size, "%s%s", i ? ", " : "",
                                 families[i].model_type);
    }
    if (!*type)
        return bd_fail(err, BD_UNSUPPORTED,
                       "it has no \"model_type\"; set that to the model's family, one of %s", known);
    return bd_fail(err, BD_UNSUPPORTED,
                   "\"model_type\" is \"%s\", and the families that batchd builds are %s; " BD_EXPORT_ADVICE,
                   bd_quote(bd_string(type)).text, known);
}

static void refuse_own_code(bd_hub_settings *s)
{
    BD_JSON_EACH (entry, bd_json_member(s->json, "auto_map"))
        if (entry->string && bd_has_prefix(bd_string(entry->string), "AutoModel"))
            bd_hub_fail(s, BD_UNSUPPORTED,
                        "\"auto_map\" names Python code of the model's own, which may compute something else "
                        "than its family does; " BD_EXPORT_ADVICE
                        ", or remove that key to do without the code");
}

static void refuse_for_any_family(bd_hub_settings *s, const bd_transformer *model)
{
    bd_hub_require(s, "quantization_config", NULL);
    bd_hub_require(s, "per_layer_config", "{}");
    bd_hub_require(s, "pruned_heads", "{}");
    bd_hub_require(s, "add_cross_attention", "false");
    if (!model->is_causal)
        bd_hub_require(s, "is_causal", "false");
}

static void complete(bd_hub_settings *s, bd_transformer *model)
{
    if (!model->head_depth && model->width % model->heads)
        bd_hub_fail(s, BD_INVALID, "a width of %" PRId64 " does not divide into %" PRId64 " heads",
                    model->width, model->heads);
    model->head_depth = model->head_depth ? model->head_depth : model->width / model->heads;
    model->key_heads = model->key_heads ? model->key_heads : model->heads;
    model->embeddings.width = model->embeddings.width ? model->embeddings.width : model->width;
    model->score_divisor = model->score_divisor > 0 ? model->score_divisor : (float)model->head_depth;
    model->ties_words |= bd_hub_flag(s, "tie_word_embeddings", true);
    int labels = cJSON_GetArraySize(bd_json_member(s->json, "id2label"));
    model->labels = labels ? labels : bd_hub_size(s, "num_labels", 2);
}

static void check(bd_hub_settings *s, const bd_transformer *model)
{
    if (model->layer_count > BD_MOST_LAYERS)
        bd_hub_fail(s, BD_TOO_LARGE, "it has %" PRId64 " layers, and the limit is %d", model->layer_count,
                    BD_MOST_LAYERS);
    if (model->heads % model->key_heads)
        bd_hub_fail(s, BD_INVALID, "%" PRId64 " heads cannot share %" PRId64 " heads of keys and values",
                    model->heads, model->key_heads);
    if (model->rotary[0].theta > 0 && (model->head_depth % 2 || model->head_depth < 4))
        bd_hub_fail(s, BD_INVALID, "a head has %" PRId64 " values; rotation needs an even number from 4 on",
                    model->head_depth);
    if (model->embeddings.skips_padding && (model->padding_id < 0 || bd_usable_positions(model) < 1))
        bd_hub_fail(s, BD_INVALID,
                    "positions count on from \"pad_token_id\", which must be well below "
                    "\"max_position_embeddings\"");
}

bd_status bd_hub_describe(const cJSON *config, const bd_safetensors *weights, bd_transformer *model,
                          bd_error *err)
{
    const struct family *family;
    if (!cJSON_IsObject(config))
        return bd_fail(err, BD_INVALID, "expected an object");
    BD_TRY(find_family(config, &family, err));
    bd_hub_settings s = {config, weights, .err = err};
    *model = (bd_transformer){0};
    family->describe(&s, model);
    if (!family->follows_own_code)
        refuse_own_code(&s);
    refuse_for_any_family(&s, model);
    complete(&s, model);
    check(&s, model);
    return s.status;
}

const char *bd_hub_find_prefix(const bd_safetensors *weights, const bd_transformer *model, const char *module)
{
    for (size_t i = 0; weights && i <= BD_COUNT(model->prefixes); i++) {
        const char *prefix = i < BD_COUNT(model->prefixes) ? model->prefixes[i] : "";
        char name[BD_WEIGHT_NAME_SIZE];
        snprintf(name, sizeof name, "%s%s.weight", prefix ? prefix : "", module);
        if (prefix && bd_safetensors_shape(weights, name))
            return prefix;
    }
    return NULL;
}
