#include "serving/text_settings/settings.h"

#include <stdio.h>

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

static void read_activation(const char *name, bd_text_settings *out)
{
    if (!*name)
        return;
    bool is_usual = bd_has_prefix(bd_string(name), "torch.") &&
                    bd_is_listed(strrchr(name, '.') + 1, BD_NAMES("Sigmoid", "Identity"));
    out->activation = bd_quote(bd_string(is_usual ? "" : name));
}

/* The files of the Transformer module. Any of the trees may be NULL. */
typedef struct transformer_files {
    const char *folder;
    bd_encoder_module module;
    char own[PATH_MAX]; /* its folder */
    cJSON *model;       /* config.json */
    cJSON *encoder;
    const char *encoder_name;
} transformer_files;

static void release_files(transformer_files *files)
{
    cJSON_Delete(files->model);
    cJSON_Delete(files->encoder);
}

#define AUTO_FILES __attribute__((cleanup(release_files))) transformer_files

/* Old folders keep the Transformer's files in a folder of their own, and an exporter may have copied some. */
static bd_status read_file(const transformer_files *files, const char *name, cJSON **out, bd_error *err)
{
    return bd_settings_read(bd_files_may_exist(files->own, name) ? files->own : files->folder, name,
                            cJSON_Object, out, err);
}

static bd_status open_files(transformer_files *files, bd_error *err)
{
    BD_TRY(bd_encoder_module_read(files->folder, &files->module, err));
    if (!*files->module.folder || bd_files_stat(files->folder, files->module.folder, files->own, NULL) != 0)
        snprintf(files->own, sizeof files->own, "%s", files->folder);
    BD_TRY(read_file(files, BD_MODEL_SETTINGS, &files->model, err));
    for (size_t i = 0; i < BD_COUNT(encoder_files) && !bd_json_first(files->encoder); i++) {
        cJSON_Delete(BD_TAKE(files->encoder));
        files->encoder_name = encoder_files[i];
        BD_TRY(read_file(files, files->encoder_name, &files->encoder, err));
    }
    return BD_OK;
}

/* sentence-transformers loads no head unless a module asks for one, whatever the model was saved with. */
static bd_head head_of(const transformer_files *files)
{
    const char *task = bd_json_text(files->encoder, "transformer_task");
    if (!files->module.is_listed) {
        bd_head saved = bd_architecture_head(files->model);
        return saved == BD_HEAD_SEQUENCE || saved == BD_HEAD_TOKENS ? saved : BD_HEAD_NONE;
    }
    if (*task ? strcmp(task, "fill-mask") == 0 : files->module.is_masked_lm)
        return BD_HEAD_MASKED_LM;
    return strcmp(task, "sequence-classification") == 0 ? BD_HEAD_SEQUENCE : BD_HEAD_NONE;
}

/* Whether the module hands on the tokens' vectors or the logits of the model as it was saved. */
static bd_status check_forward(const cJSON *encoder, bd_head head, bd_error *err)
{
    const cJSON *text = bd_json_member(bd_json_member(encoder, "modality_config"), "text");
    BD_TRY(bd_settings_expect(encoder, "transformer_task",
                              BD_NAMES("feature-extraction", "fill-mask", "sequence-classification"), err));
    BD_TRY(bd_settings_expect(text, "method", BD_NAMES("forward"), err));
    BD_TRY(bd_settings_expect(text, "method_output_name",
                              BD_NAMES(head == BD_HEAD_NONE ? "last_hidden_state" : "logits"), err));
    BD_TRY(bd_settings_expect(encoder, "module_output_name",
                              BD_NAMES(head == BD_HEAD_SEQUENCE ? "scores" : "token_embeddings"), err));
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
            limits[role] = out->architecture.positions;
    return BD_OK;
}

static bd_status read_transformer(const char *folder, bd_text_settings *out, bd_error *err)
{
    AUTO_FILES files = {folder};
    BD_AUTO(cJSON) tokenizer = NULL;
    BD_TRY(open_files(&files, err));
    BD_TRY(read_file(&files, BD_TOKENIZER_SETTINGS, &tokenizer, err));
    out->has_module_list = files.module.is_listed;
    out->has_encoder_file = files.encoder;
    out->head = head_of(&files);

    if (bd_architecture_read(files.model, &out->architecture, err) != BD_OK)
        return bd_error_prefix(err, BD_MODEL_SETTINGS);
    read_activation(bd_json_text(files.model, "sbert_ce_default_activation_function"), out);
    read_activation(bd_json_text(bd_json_member(files.model, "sentence_transformers"), "activation_fn"), out);
    const char *length_key = bd_json_member(tokenizer, "model_max_length") ? "model_max_length" : "max_len";
    if (bd_settings_length(tokenizer, length_key, &out->length_limits[BD_ROLE_NONE], err) != BD_OK)
        return bd_error_prefix(err, BD_TOKENIZER_SETTINGS);
    bd_tokenizer_sources sources = {.model = files.model, .config = tokenizer};
    if (read_encoder_keys(files.encoder, &sources, out, err) != BD_OK)
        return bd_error_prefix(err, "%s", files.encoder_name);
    if (check_forward(files.encoder, out->head, &out->obstacle) != BD_OK)
        bd_error_prefix(&out->obstacle, "%s", files.encoder_name);
    out->takes_messages = !out->has_module_list && (bd_json_member(tokenizer, "chat_template") ||
                                                    bd_files_may_exist(folder, CHAT_TEMPLATE));
    return bd_tokenizer_load(bd_tokenizer_exists(files.own) ? files.own : folder, &sources, &out->tokenizer,
                             err);
}

/* Of elements, where null means all. */
static bd_status read_count(const cJSON *settings, const char *key, size_t *out, bd_error *err)
{
    const cJSON *item = bd_json_member(settings, key);
    BD_TRY(bd_settings_length(settings, key, out, err));
    if (!*out && cJSON_GetNumberValue(item) >= 1)
        *out = (size_t)item->valueint;
    return item && !*out ? bd_settings_refuse(item, err) : BD_OK;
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
    BD_TRY(read_count(settings, "truncate_dim", &out->truncate_dim, err));
    BD_TRY(read_count(settings, "max_active_dims", &out->max_active_dims, err));
    BD_TRY(bd_settings_expect(settings, "similarity_fn_name",
                              BD_NAMES("cosine", "dot", "euclidean", "manhattan"), err));
    BD_TRY(bd_settings_string(settings, "similarity_fn_name", &similarity, err));
    out->compares_lengths = strcmp(similarity, "cosine") != 0;
    BD_TRY(bd_settings_string(settings, "activation_fn", &activation, err));
    read_activation(activation, out);
    out->model_type = bd_quote(bd_string(bd_json_text(settings, "model_type")));
    return BD_OK;
}

static bool holds_tokenizer(const char *folder)
{
    bd_encoder_module module;
    char own[PATH_MAX];
    return bd_tokenizer_exists(folder) ||
           (bd_encoder_module_read(folder, &module, &(bd_error){0}) == BD_OK && *module.folder &&
            bd_files_stat(folder, module.folder, own, NULL) == 0 && bd_tokenizer_exists(own));
}

bool bd_text_settings_find(const bd_manifest *manifest, const char *number, char folder[PATH_MAX])
{
    snprintf(folder, PATH_MAX, "%s/%s", manifest->folder, number);
    if (manifest->versions.are_numbered && holds_tokenizer(folder))
        return true;
    snprintf(folder, PATH_MAX, "%s", manifest->folder);
    return holds_tokenizer(folder);
}

bd_head bd_text_settings_head(const char *folder, uint64_t pooling)
{
    if (pooling != BD_CONFIG_POOLING_AUTO)
        return pooling == BD_CONFIG_POOLING_SPLADE ? BD_HEAD_MASKED_LM : BD_HEAD_NONE;
    AUTO_FILES files = {folder};
    return open_files(&files, &(bd_error){0}) == BD_OK ? head_of(&files) : BD_HEAD_AUTO;
}

bd_status bd_text_settings_read(const char *folder, bd_text_settings *out, bd_error *err)
{
    *out = (bd_text_settings){0};
    BD_TRY(read_transformer(folder, out, err));
    bool from_scores = out->has_module_list && out->head == BD_HEAD_SEQUENCE;
    BD_TRY(bd_modules_read(folder, from_scores, &out->modules, &out->obstacle, err));
    BD_AUTO(cJSON) settings = NULL;
    BD_TRY(bd_settings_read(folder, SENTENCE_MODEL_SETTINGS, cJSON_Object, &settings, err));
    out->has_model_file = settings;
    if (read_model_keys(settings, out, err) != BD_OK)
        return bd_error_prefix(err, SENTENCE_MODEL_SETTINGS);
    const char *const *known = BD_NAMES("__version__", "activation_fn", "default_prompt_name",
                                        "keep_in_fp32_modules", "max_active_dims", "model_type", "prompts",
                                        "requirements", "similarity_fn_name", "truncate_dim");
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
    bd_architecture_release(&settings->architecture);
    bd_modules_release(&settings->modules);
    bd_prompts_release(&settings->prompts);
}

static uint64_t stamp_files(const char *folder)
{
    static const char *const names[] = {CHAT_TEMPLATE, BD_MODEL_SETTINGS, SENTENCE_MODEL_SETTINGS};
    uint64_t stamp = bd_tokenizer_stamp(folder);
    for (size_t i = 0; i < BD_COUNT(names); i++)
        stamp += bd_files_stamp(folder, names[i]);
    for (size_t i = 0; i < BD_COUNT(encoder_files); i++)
        stamp += bd_files_stamp(folder, encoder_files[i]);
    return stamp;
}

uint64_t bd_text_settings_stamp(const char *folder)
{
    return holds_tokenizer(folder) ? stamp_files(folder) + bd_modules_stamp(folder, stamp_files) : 0;
}
