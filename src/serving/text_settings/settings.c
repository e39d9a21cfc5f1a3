#include "serving/text_settings/settings.h"

#include <errno.h>

#include "base/log.h"
#include "serving/text_settings/tokenizer_config.h"

#define SENTENCE_MODEL_SETTINGS "config_sentence_transformers.json"
#define CHAT_TEMPLATE "chat_template.jinja"

/* The Transformer module's settings are in the first of these that has any. */
static const char *const encoder_files[] = {
    "sentence_bert_config.json",      "sentence_roberta_config.json", "sentence_distilbert_config.json",
    "sentence_camembert_config.json", "sentence_albert_config.json",  "sentence_xlm-roberta_config.json",
    "sentence_xlnet_config.json",
};

static bool exists(const char *folder, const char *name)
{
    return bd_files_stat(folder, name, NULL, NULL) != ENOENT;
}

static void read_activation(const char *name, bd_text_settings *out)
{
    if (!*name)
        return;
    bool is_usual = bd_has_prefix(bd_string(name), "torch.") &&
                    bd_is_listed(strrchr(name, '.') + 1, BD_NAMES("Sigmoid", "Identity"));
    out->activation = bd_quote(bd_string(is_usual ? "" : name));
}

/* config.json. All else in it went into the exported graph. */
static bd_status read_architecture(const cJSON *model, bd_text_settings *out, bd_error *err)
{
    BD_TRY(bd_settings_length(model, "max_position_embeddings", &out->positions, err));
    const char *kind = bd_json_text(model, "model_type");
    if (out->positions > 2 && (strcmp(kind, "mpnet") == 0 || strstr(kind, "roberta"))) /* they count from 2 */
        out->positions -= 2;
    const cJSON *types = bd_json_member(model, "type_vocab_size");
    out->has_token_types =
        types ? cJSON_GetNumberValue(types) > 1 : bd_is_listed(kind, BD_NAMES("", "bert", "electra"));
    const char *architecture = cJSON_GetStringValue(bd_json_first(bd_json_member(model, "architectures")));
    out->is_classifier = architecture && strstr(architecture, "Classification");
    out->is_causal = architecture && strstr(architecture, "ForCausalLM") &&
                     !cJSON_IsFalse(bd_json_member(model, "is_causal"));
    read_activation(bd_json_text(model, "sbert_ce_default_activation_function"), out);
    read_activation(bd_json_text(bd_json_member(model, "sentence_transformers"), "activation_fn"), out);
    return BD_OK;
}

/* Refuses a value that is not one of the NULL-ended `allowed`. */
static bd_status expect(const cJSON *object, const char *key, const char *const *allowed, bd_error *err)
{
    const cJSON *item = bd_json_member(object, key);
    return !item || bd_is_listed(bd_json_text(object, key), allowed) ? BD_OK : bd_settings_refuse(item, err);
}

/* Whether the module hands on the tokens' vectors or the logits of the model as it was saved. */
static bd_status check_forward(const cJSON *encoder, bd_error *err)
{
    const cJSON *text = bd_json_member(bd_json_member(encoder, "modality_config"), "text");
    BD_TRY(
        expect(encoder, "transformer_task", BD_NAMES("feature-extraction", "sequence-classification"), err));
    BD_TRY(expect(text, "method", BD_NAMES("forward"), err));
    BD_TRY(expect(text, "method_output_name", BD_NAMES("last_hidden_state", "logits"), err));
    BD_TRY(expect(encoder, "module_output_name", BD_NAMES("token_embeddings", "scores"), err));
    const char *const *harmless = BD_NAMES("add_pooling_layer", "attn_implementation", "dtype", "torch_dtype",
                                           "trust_remote_code", "use_cache");
    for (const char *const *key = BD_NAMES("model_args", "model_kwargs", "config_args", "config_kwargs");
         *key; key++)
        if (bd_settings_refuse_others(bd_json_member(encoder, *key), harmless, err) != BD_OK)
            return bd_error_prefix(err, "%s", *key);
    return BD_OK;
}

static bd_status read_truncation(const cJSON *call, bd_truncation *out, bd_error *err)
{
    static const char *const names[] = {
        [BD_TRUNCATE_LONGEST_FIRST] = "longest_first",
        [BD_TRUNCATE_ONLY_FIRST] = "only_first",
        [BD_TRUNCATE_ONLY_SECOND] = "only_second",
        [BD_TRUNCATE_NEVER] = "do_not_truncate",
    };
    const cJSON *item = bd_json_member(call, "truncation");
    if (!item)
        return BD_OK;
    const char *name = cJSON_IsTrue(item)    ? names[BD_TRUNCATE_LONGEST_FIRST]
                       : cJSON_IsFalse(item) ? names[BD_TRUNCATE_NEVER]
                                             : bd_json_text(call, "truncation");
    for (bd_truncation truncation = 0; truncation < BD_COUNT(names); truncation++) {
        if (strcmp(name, names[truncation]) == 0) {
            *out = truncation;
            return BD_OK;
        }
    }
    return bd_settings_refuse(item, err);
}

/* The arguments of each call to the tokenizer. Padding is masked, but on the left it moves the positions. */
static bd_status read_call(const cJSON *call, bool pads_left, bd_text_settings *out, bd_error *err)
{
    BD_TRY(bd_settings_refuse_others(call,
                                     BD_NAMES("add_special_tokens", "max_length", "pad_to_multiple_of",
                                              "padding", "return_attention_mask", "return_tensors",
                                              "truncation", "verbose"),
                                     err));
    for (const char *const *key = BD_NAMES("add_special_tokens", "return_attention_mask"); *key; key++)
        if (cJSON_IsFalse(bd_json_member(call, *key)))
            return bd_settings_refuse(bd_json_member(call, *key), err);
    const cJSON *padding = strcmp(bd_json_text(call, "padding"), "max_length") == 0
                               ? bd_json_member(call, "padding")
                               : bd_json_member(call, "pad_to_multiple_of");
    if (padding && pads_left && bd_settings_refuse(padding, err) != BD_OK)
        return bd_error_prefix(err, "padding_side is left");
    for (bd_text_role role = 0; role < BD_ROLE_COUNT; role++)
        BD_TRY(bd_settings_length(call, "max_length", &out->length_limits[role], err));
    return read_truncation(call, &out->truncation, err);
}

static bd_status read_processing(const cJSON *encoder, const bd_tokenizer_sources *sources,
                                 bd_text_settings *out, bd_error *err)
{
    const cJSON *processing = NULL;
    BD_TRY(bd_settings_object(encoder, "processing_kwargs", &processing, err));
    if (bd_settings_refuse_others(
            processing, BD_NAMES("text", "common", "audio", "image", "video", "chat_template"), err) != BD_OK)
        return bd_error_prefix(err, "processing_kwargs");
    const char *side = bd_json_text(sources->config, "padding_side");
    BD_TRY(bd_settings_string(sources->arguments, "padding_side", &side, err));
    for (const char *const *key = BD_NAMES("text", "common"); *key; key++) {
        const cJSON *call = NULL;
        if (bd_settings_object(processing, *key, &call, err) != BD_OK ||
            read_call(call, strcmp(side, "left") == 0, out, err) != BD_OK)
            return bd_error_prefix(err, "processing_kwargs.%s", *key);
    }
    return BD_OK;
}

/* sentence_bert_config.json. Each length that is read wins over those before it. */
static bd_status read_encoder_keys(const cJSON *encoder, bd_tokenizer_sources *sources, bd_text_settings *out,
                                   bd_error *err)
{
    BD_TRY(bd_settings_refuse_others(
        encoder,
        BD_NAMES("backend", "cache_dir", "config_args", "config_kwargs", "do_lower_case", "document_length",
                 "max_seq_length", "modality_config", "model_args", "model_kwargs", "module_output_name",
                 "processing_kwargs", "processor_kwargs", "query_length", "tokenizer_args",
                 "transformer_task", "unpad_inputs"),
        err));
    const cJSON *messages = bd_json_member(bd_json_member(encoder, "modality_config"), "message");
    if (messages && bd_settings_refuse(messages, err) != BD_OK) /* texts would go through a chat template */
        return bd_error_prefix(err, "modality_config");
    BD_TRY(bd_settings_flag(encoder, "do_lower_case", &sources->lowers_first, err));
    BD_TRY(bd_settings_object(encoder, "processor_kwargs", &sources->arguments, err));
    BD_TRY(bd_settings_object(encoder, "tokenizer_args", &sources->arguments, err));
    size_t *limits = out->length_limits;
    BD_TRY(bd_settings_length(encoder, "max_seq_length", &limits[BD_ROLE_NONE], err));
    BD_TRY(bd_settings_length(sources->arguments, "model_max_length", &limits[BD_ROLE_NONE], err));
    limits[BD_ROLE_QUERY] = limits[BD_ROLE_DOCUMENT] = limits[BD_ROLE_NONE];
    BD_TRY(bd_settings_length(encoder, "query_length", &limits[BD_ROLE_QUERY], err));
    BD_TRY(bd_settings_length(encoder, "document_length", &limits[BD_ROLE_DOCUMENT], err));
    BD_TRY(read_processing(encoder, sources, out, err));
    if (out->truncation == BD_TRUNCATE_NEVER)
        for (bd_text_role role = 0; role < BD_ROLE_COUNT; role++)
            limits[role] = out->positions;
    return BD_OK;
}

/* Old folders keep the Transformer's files in a folder of their own, and an exporter may have copied some. */
static const char *home_of(const char *name, const char *own, const char *folder)
{
    return exists(own, name) ? own : folder;
}

static bd_status read_transformer(const char *folder, bd_text_settings *out, bd_error *err)
{
    char path[PATH_MAX];
    bool has_own = *out->modules.encoder && bd_files_stat(folder, out->modules.encoder, path, NULL) == 0;
    const char *own = has_own ? path : folder;
    BD_AUTO(cJSON) model = NULL;
    BD_AUTO(cJSON) tokenizer = NULL;
    BD_AUTO(cJSON) encoder = NULL;
    BD_TRY(bd_settings_read(home_of(BD_MODEL_SETTINGS, own, folder), BD_MODEL_SETTINGS, cJSON_Object, &model,
                            err));
    BD_TRY(bd_settings_read(home_of(BD_TOKENIZER_SETTINGS, own, folder), BD_TOKENIZER_SETTINGS, cJSON_Object,
                            &tokenizer, err));
    const char *name = NULL;
    for (size_t i = 0; i < BD_COUNT(encoder_files) && !bd_json_first(encoder); i++) {
        cJSON_Delete(BD_TAKE(encoder));
        name = encoder_files[i];
        BD_TRY(bd_settings_read(home_of(name, own, folder), name, cJSON_Object, &encoder, err));
    }
    out->has_encoder_file = encoder;

    if (read_architecture(model, out, err) != BD_OK)
        return bd_error_prefix(err, BD_MODEL_SETTINGS);
    const char *length_key = bd_json_member(tokenizer, "model_max_length") ? "model_max_length" : "max_len";
    if (bd_settings_length(tokenizer, length_key, &out->length_limits[BD_ROLE_NONE], err) != BD_OK)
        return bd_error_prefix(err, BD_TOKENIZER_SETTINGS);
    bd_tokenizer_sources sources = {.model = model, .config = tokenizer};
    if (read_encoder_keys(encoder, &sources, out, err) != BD_OK)
        return bd_error_prefix(err, "%s", name);
    if (check_forward(encoder, &out->modules.obstacle) != BD_OK)
        bd_error_prefix(&out->modules.obstacle, "%s", name);
    BD_TRY(bd_tokenizer_load(home_of(BD_TOKENIZER_FILE, own, folder), &sources, &out->tokenizer, err));
    if (!out->modules.are_listed &&
        (bd_json_member(tokenizer, "chat_template") || exists(folder, CHAT_TEMPLATE)))
        return bd_fail(err, BD_UNSUPPORTED, "its tokenizer has a chat_template, which batchd cannot apply");
    return BD_OK;
}

/* config_sentence_transformers.json */
static bd_status read_model_keys(const cJSON *settings, bd_text_settings *out, bd_error *err)
{
    const cJSON *prompts = NULL;
    const char *usual = "", *similarity = "cosine", *activation = "";
    BD_TRY(bd_settings_object(settings, "prompts", &prompts, err));
    if (bd_prompts_read(&out->prompts, prompts, err) != BD_OK)
        return bd_error_prefix(err, "prompts");
    BD_TRY(bd_settings_string(settings, "default_prompt_name", &usual, err));
    if (bd_prompts_find(&out->prompts, bd_string(usual), &out->prompts.default_prompt, err) != BD_OK)
        return bd_error_prefix(err, "default_prompt_name");
    BD_TRY(bd_settings_length(settings, "truncate_dim", &out->truncate_dim, err));
    if (!out->truncate_dim && bd_json_member(settings, "truncate_dim"))
        return bd_settings_refuse(bd_json_member(settings, "truncate_dim"), err);
    BD_TRY(expect(settings, "similarity_fn_name", BD_NAMES("cosine", "dot", "euclidean", "manhattan"), err));
    BD_TRY(bd_settings_string(settings, "similarity_fn_name", &similarity, err));
    out->compares_lengths = strcmp(similarity, "cosine") != 0;
    BD_TRY(bd_settings_string(settings, "activation_fn", &activation, err));
    read_activation(activation, out);
    out->model_type = bd_quote(bd_string(bd_json_text(settings, "model_type")));
    return BD_OK;
}

bool bd_text_settings_exist(const char *folder)
{
    return exists(folder, BD_TOKENIZER_FILE);
}

bd_status bd_text_settings_read(const char *folder, bd_text_settings *out, bd_error *err)
{
    *out = (bd_text_settings){0};
    BD_TRY(bd_modules_read(folder, &out->modules, err));
    BD_TRY(read_transformer(folder, out, err));
    BD_AUTO(cJSON) settings = NULL;
    BD_TRY(bd_settings_read(folder, SENTENCE_MODEL_SETTINGS, cJSON_Object, &settings, err));
    out->has_model_file = settings;
    if (read_model_keys(settings, out, err) != BD_OK)
        return bd_error_prefix(err, SENTENCE_MODEL_SETTINGS);
    const char *const *known =
        BD_NAMES("__version__", "activation_fn", "default_prompt_name", "keep_in_fp32_modules", "model_type",
                 "prompts", "requirements", "similarity_fn_name", "truncate_dim");
    BD_JSON_EACH (item, settings)
        if (!bd_is_listed(item->string, known))
            bd_log(BD_LOG_WARNING,
                   "%s/" SENTENCE_MODEL_SETTINGS
                   ": \"%s\" has no effect, here or in sentence-transformers 6.3",
                   folder, bd_quote(bd_string(item->string)).text);
    return BD_OK;
}

void bd_text_settings_release(bd_text_settings *settings)
{
    bd_tokenizer_free(BD_TAKE(settings->tokenizer));
    bd_prompts_release(&settings->prompts);
}

static uint64_t stamp_files(const char *folder)
{
    static const char *const names[] = {BD_TOKENIZER_FILE,      BD_TOKENIZER_SETTINGS, BD_SPECIAL_TOKENS_FILE,
                                        BD_ADDED_TOKENS_FILE,   CHAT_TEMPLATE,         BD_MODEL_SETTINGS,
                                        SENTENCE_MODEL_SETTINGS};
    uint64_t stamp = 0;
    for (size_t i = 0; i < BD_COUNT(names); i++)
        stamp += bd_files_stamp(folder, names[i]);
    for (size_t i = 0; i < BD_COUNT(encoder_files); i++)
        stamp += bd_files_stamp(folder, encoder_files[i]);
    return stamp;
}

uint64_t bd_text_settings_stamp(const char *folder)
{
    return bd_text_settings_exist(folder) ? stamp_files(folder) + bd_modules_stamp(folder, stamp_files) : 0;
}
