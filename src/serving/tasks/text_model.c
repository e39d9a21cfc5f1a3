#include "serving/tasks/text_model.h"

#include "base/log.h"
#include "serving/tasks/text_call.h"
#include "serving/tasks/text_member.h"
#include "serving/tasks/text_output.h"

enum {
    BERT_LENGTH = 512
};

static bd_status bind_inputs(bd_text_model *model, const bd_signature *signature, bd_error *err)
{
    /* As transformers names them, and as the original BERT does. */
    static const char *const names[BD_INPUT_COUNT][2] = {
        [BD_INPUT_IDS] = {"input_ids", "input_word_ids"},
        [BD_INPUT_MASK] = {"attention_mask", "input_mask"},
        [BD_INPUT_TYPE_IDS] = {"token_type_ids", "segment_ids"},
        [BD_INPUT_POSITIONS] = {"position_ids", "position_ids"},
    };
    bool is_bound[BD_INPUT_COUNT] = {0};
    for (size_t i = 0; i < bd_listed_inputs(signature); i++) {
        const char *name = signature->inputs[i].name;
        bd_text_input input = 0;
        while (input < BD_INPUT_COUNT && strcmp(name, names[input][0]) != 0 &&
               strcmp(name, names[input][1]) != 0)
            input++;
        if (input == BD_INPUT_COUNT || is_bound[input])
            return bd_fail(err, BD_UNSUPPORTED,
                           "it takes \"%s\", and batchd gives input_ids, attention_mask, token_type_ids and "
                           "position_ids",
                           name);
        is_bound[input] = true;
        model->inputs[i] = input;
    }
    return is_bound[BD_INPUT_IDS] ? BD_OK : bd_fail(err, BD_UNSUPPORTED, "it takes no input_ids");
}

static bd_sequence_kind kind_of(const bd_text_model *model)
{
    return model->task == BD_TASK_RERANK ? BD_TEXT_PAIR : BD_SINGLE_TEXT;
}

/* A graph that was traced without token_type_ids reads both texts of a pair as the first. */
static bd_status check_token_types(const bd_text_model *model, const bd_text_settings *settings,
                                   bd_sequence_kind kind, bd_error *err)
{
    bool takes_types = false;
    for (size_t i = 0; i < bd_listed_inputs(model->servable.signature); i++)
        takes_types |= model->inputs[i] == BD_INPUT_TYPE_IDS;
    if (takes_types || !settings->architecture.has_token_types ||
        !bd_template_has_types(model->tokenizer, kind))
        return BD_OK;
    return bd_fail(
        err, BD_UNSUPPORTED,
        "its graph has no token_type_ids input, but its tokenizer gives token types and no config.json says "
        "that the model has none; export it again with that input");
}

/* `normalize` is the model's key, or NULL if that is not given. */
static bd_status choose_readout(bd_text_model *model, const bd_text_settings *settings, const bool *normalize,
                                bd_error *err)
{
    bd_readout *readout = &model->readout;
    bool is_cut = model->task == BD_TASK_EMBED && settings->truncate_dim;
    readout->dimensions = is_cut ? BD_MIN(settings->truncate_dim, model->dimensions) : model->dimensions;
    readout->scaling = !normalize || *normalize ? BD_SCALE_UNIT : BD_SCALE_NONE;
    readout->score_function = !normalize || *normalize ? model->score_function : BD_SCORE_LOGIT;
    if (!normalize &&
        (model->task == BD_TASK_SPARSE || (model->task == BD_TASK_EMBED && settings->compares_lengths)))
        readout->scaling = model->modules.normalizes ? BD_SCALE_BEFORE_CUT : BD_SCALE_NONE;
    model->max_active_dims = settings->max_active_dims;
    if (!normalize && model->task == BD_TASK_RERANK && *settings->activation.text)
        return bd_fail(
            err, BD_UNSUPPORTED,
            "its activation_fn is %s, which batchd cannot apply; set normalize to true for the sigmoid, or "
            "to false for logits",
            settings->activation.text);
    return BD_OK;
}

static bool takes_length(const bd_text_model *model, size_t length)
{
    BD_AUTO(bd_text_member) member = NULL;
    return bd_text_member_blank(model, length, &member, &(bd_error){0}) != BD_INVALID;
}

/* Where the files are silent or wrong, the model's shapes may still tell where its positions end. */
static size_t longest_taken(const bd_text_model *model, size_t stated)
{
    size_t good = takes_length(model, stated) ? stated : BD_MIN(stated, (size_t)BD_PROBE_LENGTH);
    for (size_t bad = stated; good + 1 < bad;) {
        size_t middle = good + (bad - good) / 2;
        *(takes_length(model, middle) ? &good : &bad) = middle;
    }
    return good;
}

/* `max_length` is the model's key, or 0. */
static bd_status limit_lengths(bd_text_model *model, const bd_text_settings *settings, size_t max_length,
                               bd_error *err)
{
    size_t positions = settings->architecture.positions, most = positions ? positions : BD_LONGEST_LENGTH;
    for (bd_text_role role = 0; role < BD_ROLE_COUNT; role++) {
        size_t stated = max_length ? max_length : settings->length_limits[role];
        if (!stated)
            stated = positions ? positions : BERT_LENGTH;
        size_t limit = model->length_limits[role] = longest_taken(model, BD_MIN(stated, most));
        if (limit < max_length)
            return bd_fail(err, BD_INVALID, "max_length is %zu, but the model takes at most %zu tokens",
                           max_length, limit);
        if (limit <= bd_sequence_length(model->tokenizer, &(bd_sequence){kind_of(model)}))
            return bd_fail(err, BD_INVALID, "its length limit of %zu tokens leaves no room for text", limit);
    }
    /* Embedding models are often trained on less than their tokenizer allows, as only their file says. */
    bool is_told = (positions || settings->length_limits[BD_ROLE_NONE]) &&
                   (settings->has_encoder_file || model->task != BD_TASK_EMBED);
    model->guesses.length = !max_length && !is_told;
    model->truncation = settings->truncation;
    return BD_OK;
}

static bd_status prepare(bd_text_model *model, const char *folder, const bd_config *config, bd_error *err)
{
    const char *name = model->servable.name;
    __attribute__((cleanup(bd_text_settings_release))) bd_text_settings settings = {0};
    BD_TRY(bd_text_settings_read(folder, &settings, err));
    model->tokenizer = BD_TAKE(settings.tokenizer);
    model->prompts = settings.prompts;
    settings.prompts = (bd_prompts){0};
    const char *prompt_name = bd_config_model_text(config, name, BD_KEY_PROMPT_NAME);
    if (prompt_name && bd_prompts_find(&model->prompts, bd_string(prompt_name),
                                       &model->prompts.default_prompt, err) != BD_OK)
        return bd_error_prefix(err, "prompt_name");

    BD_TRY(bind_inputs(model, model->servable.signature, err));
    model->padding_id = settings.architecture.padding_id;
    BD_TRY(bd_text_output_bind(model, &settings, bd_config_model_number(config, name, BD_KEY_POOLING), err));
    BD_TRY(check_token_types(model, &settings, kind_of(model), err));
    check_token_types(model, &settings, BD_TEXT_PAIR, &model->pair_refusal);
    bool normalize = bd_config_model_number(config, name, BD_KEY_NORMALIZE);
    BD_TRY(choose_readout(model, &settings,
                          bd_config_gives(config, name, BD_KEY_NORMALIZE) ? &normalize : NULL, err));
    model->guesses.prompts = model->task == BD_TASK_EMBED && !settings.has_model_file;
    return limit_lengths(model, &settings, bd_config_model_number(config, name, BD_KEY_MAX_LENGTH), err);
}

static void free_model(bd_servable *servable)
{
    bd_text_model *model = (bd_text_model *)servable;
    bd_tokenizer_free(model->tokenizer);
    bd_prompts_release(&model->prompts);
    bd_modules_release(&model->modules);
    bd_labels_release(&model->labels);
    free(model);
}

/* A damaged file fails the load only where it would stop a model that takes text from doing so. */
static bd_status refuse(bd_version *version, const bd_version *previous, bd_error *err)
{
    if (err->status == BD_NO_MEMORY)
        return BD_NO_MEMORY;
    version->task_refusal = *err;
    bd_log(BD_LOG_WARNING, "model \"%s\" takes tensors but not text: %s", version->name, err->message);
    return err->status == BD_INVALID && previous && bd_version_text(previous) ? BD_INVALID : BD_OK;
}

bool bd_text_model_serves(const bd_text_model *model, bd_task task)
{
    return task == model->task || task == BD_TASK_TOKENIZE ||
           (task == BD_TASK_CLASSIFY && model->task == BD_TASK_RERANK) ||
           (task == BD_TASK_TOKEN_VECTORS && model->task == BD_TASK_EMBED && model->has_tokens);
}

static bd_status load(bd_version *version, const bd_load_options *options, bd_error *err)
{
    const bd_served_model *served = bd_version_model(version);
    char folder[PATH_MAX];
    if (!served || !options->scheduler || !bd_text_settings_find(options->manifest, version->number, folder))
        return BD_OK;
    bd_text_model *model = malloc(sizeof *model);
    if (!model)
        return bd_no_memory(err);
    *model = (bd_text_model){served->servable, served};
    model->servable.kind = &bd_text_kind;
    if (prepare(model, folder, options->config, err) != BD_OK) {
        free_model(&model->servable);
        return refuse(version, options->previous, err);
    }
    struct stat status;
    model->created = stat(options->file->path, &status) == 0 ? status.st_mtime : 0;
    size_t weights = model->token_size.weights + model->vector_size.weights;
    model->servable.resident_bytes = bd_tokenizer_footprint(model->tokenizer) + weights * sizeof(float);
    for (bd_task task = 0; task < BD_TASK_COUNT; task++)
        if (bd_text_model_serves(model, task))
            version->servables[task] = &model->servable;
    bd_text_model_log(model);
    return BD_OK;
}

const bd_servable_kind bd_text_kind = {load, bd_text_settings_stamp, bd_text_call_submit, bd_text_call_cancel,
                                       free_model};
