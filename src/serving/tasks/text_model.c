#include "serving/tasks/text_model.h"

#include <stdio.h>

#include "base/log.h"
#include "serving/tasks/text_call.h"
#include "serving/tasks/text_member.h"
#include "serving/text_settings/tokenizer_config.h"

enum {
    PROBE_LENGTH = 3,
    BERT_LENGTH = 512,
};

static bd_status bind_inputs(bd_text_model *model, const bd_signature *signature, bd_error *err)
{
    /* As transformers names them, and as the original BERT does. */
    static const char *const names[BD_INPUT_COUNT][2] = {
        [BD_INPUT_IDS] = {"input_ids", "input_word_ids"},
        [BD_INPUT_MASK] = {"attention_mask", "input_mask"},
        [BD_INPUT_TYPE_IDS] = {"token_type_ids", "segment_ids"},
    };
    bool is_bound[BD_INPUT_COUNT] = {0};
    for (size_t i = 0; i < signature->input_count; i++) {
        const char *name = signature->inputs[i].name;
        bd_text_input input = 0;
        while (input < BD_INPUT_COUNT && strcmp(name, names[input][0]) != 0 &&
               strcmp(name, names[input][1]) != 0)
            input++;
        if (input == BD_INPUT_COUNT || is_bound[input])
            return bd_fail(err, BD_UNSUPPORTED,
                           "it takes \"%s\", and batchd gives input_ids, attention_mask and token_type_ids",
                           name);
        is_bound[input] = true;
        model->inputs[i] = input;
    }
    return is_bound[BD_INPUT_IDS] ? BD_OK : bd_fail(err, BD_UNSUPPORTED, "it takes no input_ids");
}

/* The output that has the earliest of the usual names, or else the first. */
static size_t choose_output(const bd_signature *signature, bool wants_tokens)
{
    const char *const *names =
        wants_tokens ? BD_NAMES("logits", "last_hidden_state", "token_embeddings", "sentence_embedding")
                     : BD_NAMES("logits", "sentence_embedding", "token_embeddings", "last_hidden_state");
    for (; *names; names++)
        for (size_t i = 0; i < signature->output_count; i++)
            if (strcmp(signature->outputs[i].name, *names) == 0)
                return i;
    return 0;
}

static bd_status make_blank(const bd_text_model *model, size_t length, bd_text_member **out, bd_error *err)
{
    BD_AUTO_FREE int32_t *ids = calloc(length, sizeof *ids);
    if (!ids)
        return bd_no_memory(err);
    return bd_text_member_new(model, &(bd_sequence){BD_RAW_IDS, {ids}, {length}}, out, err);
}

/* Exporters leave extents unnamed, so only a run tells what a model gives. */
static bd_status probe(const bd_text_model *model, nd_shape *shape, bd_error *err)
{
    BD_AUTO(bd_text_member) member = NULL;
    BD_TRY(make_blank(model, PROBE_LENGTH, &member, err));
    BD_TRY(bd_served_model_run(model->served, &member->infer, err));
    *shape = member->infer.outputs[model->output].shape;
    return BD_OK;
}

/* An exporter may have cut off a classifier's head, but then it names the output for what is left. */
static bool holds_logits(const char *output, bool is_classifier)
{
    return strstr(output, "logits") ||
           (is_classifier && !strstr(output, "hidden") && !strstr(output, "embedding"));
}

static bd_status find_task(bd_text_model *model, bool is_classifier, bool *has_tokens, bd_error *err)
{
    const bd_port *port = &model->servable.signature->outputs[model->output];
    nd_shape shape;
    if (probe(model, &shape, err) != BD_OK)
        return bd_error_prefix(err, "it fails on a text of %d tokens", PROBE_LENGTH);
    model->width = shape.rank ? (size_t)shape.dims[shape.rank - 1] : 1;
    *has_tokens = shape.rank == 3 && shape.dims[1] == PROBE_LENGTH;
    bool is_one_row = (shape.rank < 2 || shape.dims[0] == 1) && (shape.rank < 3 || *has_tokens);
    model->task = model->width == 1 && !*has_tokens ? BD_TASK_RERANK : BD_TASK_EMBED;
    if (is_one_row && model->width &&
        (model->task == BD_TASK_RERANK || !holds_logits(port->name, is_classifier)))
        return BD_OK;
    return bd_fail(
        err, BD_UNSUPPORTED,
        "its output \"%s\" has the shape %s for %d tokens, and is neither an embedding nor one score",
        port->name, nd_shape_text(&shape).text, PROBE_LENGTH);
}

/* For an output of a vector for each token. */
static bd_status follow_pooling(bd_text_model *model, const bd_text_settings *settings, bd_error *err)
{
    const bd_modules *modules = &settings->modules;
    if (modules->obstacle.status != BD_OK)
        return bd_fail(
            err, BD_UNSUPPORTED,
            "%s; export the model with a sentence_embedding output, or set pooling to do without it",
            modules->obstacle.message);
    if (modules->is_pooling_missing)
        return bd_fail(err, BD_INVALID,
                       "the Pooling module in modules.json has no config.json; download it, or set pooling");
    model->guesses.pooling = !modules->poolings.count;
    model->poolings = modules->poolings;
    if (model->guesses.pooling)
        model->poolings = (bd_poolings){{settings->is_causal ? BD_POOLING_LAST : BD_POOLING_MEAN}, 1};
    return BD_OK;
}

/* For an output that is one vector or one score already. */
static bd_status check_pooled(const bd_text_model *model, const bd_text_settings *settings,
                              const char *output, bd_error *err)
{
    const bd_modules *modules = &settings->modules;
    if (strcmp(output, "pooler_output") == 0 && modules->poolings.count)
        return bd_fail(err, BD_UNSUPPORTED,
                       "its output is pooler_output, but its Pooling module needs last_hidden_state");
    if (strcmp(output, "logits") == 0 && modules->obstacle.status != BD_OK)
        return bd_fail(err, BD_UNSUPPORTED, "%s; export the model with it, and name the output scores",
                       modules->obstacle.message);
    for (size_t i = 0; i < model->prompts.count && !modules->pools_prompt; i++)
        if (*model->prompts.items[i].text)
            return bd_fail(
                err, BD_UNSUPPORTED,
                "its Pooling module sets include_prompt to false, but its output \"%s\" is pooled with the "
                "prompt",
                output);
    return BD_OK;
}

static bd_status check_model_type(const bd_text_model *model, const char *type, bd_error *err)
{
    bool embeds = model->task == BD_TASK_EMBED;
    if (!*type || strcmp(type, embeds ? "SentenceTransformer" : "CrossEncoder") == 0)
        return BD_OK;
    return bd_fail(err, BD_UNSUPPORTED,
                   "config_sentence_transformers.json has the model_type %s, but batchd would serve it as %s",
                   type, embeds ? "a SentenceTransformer" : "a CrossEncoder");
}

static bd_status bind_output(bd_text_model *model, const bd_text_settings *settings, uint64_t pooling,
                             bd_error *err)
{
    static const bd_pooling overrides[] = {
        [BD_CONFIG_POOLING_MEAN] = BD_POOLING_MEAN,
        [BD_CONFIG_POOLING_CLS] = BD_POOLING_FIRST,
        [BD_CONFIG_POOLING_MAX] = BD_POOLING_MAX,
    };
    const bd_modules *modules = &settings->modules;
    const bd_signature *signature = model->servable.signature;
    bool is_overridden = pooling != BD_CONFIG_POOLING_AUTO, has_tokens = false;
    /* An exported pooling knows nothing of prompts, nor of what was changed in the folder since. */
    bool can_run_modules =
        modules->are_listed && modules->poolings.count && modules->obstacle.status == BD_OK;
    model->output = choose_output(signature, is_overridden || can_run_modules);
    BD_TRY(find_task(model, settings->is_classifier, &has_tokens, err));
    if (is_overridden && !has_tokens)
        return bd_fail(err, BD_INVALID, "pooling is set, but the model gives no vectors of tokens to pool");
    if (is_overridden) {
        model->poolings = (bd_poolings){{overrides[pooling]}, 1};
    } else {
        BD_TRY(check_model_type(model, settings->model_type.text, err));
        BD_TRY(has_tokens ? follow_pooling(model, settings, err)
                          : check_pooled(model, settings, signature->outputs[model->output].name, err));
    }
    model->pools_prompt = modules->pools_prompt || !has_tokens;
    model->dimensions = model->width * (has_tokens ? model->poolings.count : 1);
    return BD_OK;
}

static bd_sequence_kind kind_of(const bd_text_model *model)
{
    return model->task == BD_TASK_RERANK ? BD_TEXT_PAIR : BD_SINGLE_TEXT;
}

/* A graph that was traced without token_type_ids reads both texts of a pair as the first. */
static bd_status check_token_types(const bd_text_model *model, const bd_text_settings *settings,
                                   bd_error *err)
{
    bool takes_types = false;
    for (size_t i = 0; i < model->servable.signature->input_count; i++)
        takes_types |= model->inputs[i] == BD_INPUT_TYPE_IDS;
    if (takes_types || !settings->has_token_types || !bd_template_has_types(model->tokenizer, kind_of(model)))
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
    readout->dimensions =
        settings->truncate_dim ? BD_MIN(settings->truncate_dim, model->dimensions) : model->dimensions;
    readout->scaling = !normalize || *normalize ? BD_SCALE_UNIT : BD_SCALE_NONE;
    if (!normalize && model->task == BD_TASK_EMBED && settings->compares_lengths)
        readout->scaling = settings->modules.normalizes ? BD_SCALE_BEFORE_CUT : BD_SCALE_NONE;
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
    return make_blank(model, length, &member, &(bd_error){0}) != BD_INVALID;
}

/* Where the files are silent or wrong, the model's shapes may still tell where its positions end. */
static size_t longest_taken(const bd_text_model *model, size_t stated)
{
    size_t good = takes_length(model, stated) ? stated : PROBE_LENGTH;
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
    size_t positions = settings->positions, most = positions ? positions : BD_LONGEST_LENGTH;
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
                   (settings->has_encoder_file || model->task == BD_TASK_RERANK);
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
    BD_TRY(bind_output(model, &settings, bd_config_model_number(config, name, BD_KEY_POOLING), err));
    BD_TRY(check_token_types(model, &settings, err));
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

static bd_status load(bd_version *version, const bd_load_options *options, bd_error *err)
{
    const bd_manifest *manifest = options->manifest;
    const bd_served_model *served = bd_version_model(version);
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", manifest->folder, version->number);
    const char *folder =
        manifest->versions.are_numbered && bd_text_settings_exist(path) ? path : manifest->folder;
    if (!served || !options->scheduler || !bd_text_settings_exist(folder))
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
    bool is_there = bd_files_stat(folder, BD_TOKENIZER_FILE, NULL, &status) == 0;
    model->servable.resident_bytes = is_there ? (uint64_t)status.st_size : 0;
    version->servables[model->task] = version->servables[BD_TASK_TOKENIZE] = &model->servable;
    bd_text_model_log(model);
    return BD_OK;
}

const bd_servable_kind bd_text_kind = {load, bd_text_settings_stamp, bd_text_call_submit, bd_text_call_cancel,
                                       free_model};
