#include "serving/tasks/text_output.h"

#include "serving/tasks/text_member.h"

static const char *output_name(const bd_text_model *model)
{
    return model->servable.signature->outputs[model->output].name;
}

/* The key stands for the folder's modules, and for those that sentence-transformers would make up. */
static void override_pooling(bd_text_settings *settings, uint64_t key)
{
    static const bd_pooling poolings[] = {
        [BD_CONFIG_POOLING_MEAN] = BD_POOLING_MEAN,
        [BD_CONFIG_POOLING_CLS] = BD_POOLING_FIRST,
        [BD_CONFIG_POOLING_MAX] = BD_POOLING_MAX,
        [BD_CONFIG_POOLING_LAST] = BD_POOLING_LAST,
    };
    bd_modules *modules = &settings->modules, replaced = {.is_splade = true};
    if (key != BD_CONFIG_POOLING_SPLADE)
        replaced = (bd_modules){.poolings = {{poolings[key]}, 1},
                                .skips_prompt = modules->skips_prompt,
                                .normalizes = modules->normalizes};
    bd_modules_release(modules);
    *modules = replaced;
    settings->head = replaced.is_splade ? BD_HEAD_MASKED_LM : BD_HEAD_NONE;
    settings->obstacle.status = BD_OK;
    settings->model_type = (bd_quotation){0};
    settings->takes_messages = false;
}

/* The output that has the earliest of the usual names, or else the first. */
static size_t choose_output(const bd_signature *signature, const bd_text_settings *settings,
                            bool is_overridden)
{
    /* An exported pooling knows nothing of prompts, nor of what was changed in the folder since. But an
     * exported token_embeddings may have been through the layers for tokens already. */
    const bd_modules *modules = &settings->modules;
    bool can_run_modules = (settings->has_module_list || is_overridden) &&
                           (modules->poolings.count || modules->is_splade) && !modules->token_layers.count &&
                           settings->obstacle.status == BD_OK;
    const char *const *names =
        is_overridden && !modules->is_splade ? BD_NAMES("last_hidden_state", "token_embeddings", "logits")
        : can_run_modules
            ? BD_NAMES("scores", "logits", "last_hidden_state", "token_embeddings", "sentence_embedding")
            : BD_NAMES("scores", "logits", "sentence_embedding", "token_embeddings", "last_hidden_state");
    for (; *names; names++)
        for (size_t i = 0; i < signature->output_count; i++)
            if (strcmp(signature->outputs[i].name, *names) == 0)
                return i;
    return 0;
}

/* Exporters leave extents unnamed, so only a run tells what a model gives. */
static bd_status probe(const bd_text_model *model, size_t length, nd_shape *shape, bd_error *err)
{
    BD_AUTO(bd_text_member) member = NULL;
    if (bd_text_member_blank(model, length, &member, err) != BD_OK ||
        bd_served_model_run(model->served, &member->infer, err) != BD_OK)
        return bd_error_prefix(err, "it fails on a text of %zu tokens", length);
    *shape = member->infer.outputs[model->output].shape;
    return BD_OK;
}

static size_t last_extent(const nd_shape *shape)
{
    return shape->rank ? (size_t)shape->dims[shape->rank - 1] : 1;
}

static bd_status measure_output(bd_text_model *model, bd_error *err)
{
    nd_shape shape = {0};
    BD_TRY(probe(model, BD_PROBE_LENGTH, &shape, err));
    model->width = last_extent(&shape);
    model->has_tokens = shape.rank == 3 && shape.dims[1] == BD_PROBE_LENGTH;
    bool is_one_row = (shape.rank < 2 || shape.dims[0] == 1) && (shape.rank < 3 || model->has_tokens);
    nd_shape longer = shape;
    if (model->width == BD_PROBE_LENGTH) /* three labels, or one number for each token */
        BD_TRY(probe(model, BD_PROBE_LENGTH + 1, &longer, err));
    if (is_one_row && model->width && last_extent(&longer) == model->width)
        return BD_OK;
    return bd_fail(err, BD_UNSUPPORTED,
                   "its output \"%s\" has the shape %s for %d tokens, and is neither a vector for the text "
                   "nor one for each token",
                   output_name(model), nd_shape_text(&shape).text, BD_PROBE_LENGTH);
}

/* An exporter may have cut off a classifier's head, but then it names the output for what is left. */
static bool holds_logits(const char *output, const bd_architecture *architecture)
{
    bool is_classifier = architecture->head == BD_HEAD_SEQUENCE || architecture->head == BD_HEAD_TOKENS;
    return strstr(output, "logits") ||
           (is_classifier && !strstr(output, "hidden") && !strstr(output, "embedding"));
}

static bd_status check_masked_lm(const bd_text_model *model, const bd_architecture *architecture,
                                 bd_error *err)
{
    const char *output = output_name(model);
    size_t words = architecture->vocabulary_size;
    if (words ? model->width == words && !strstr(output, "hidden") : strstr(output, "logits") != NULL)
        return BD_OK;
    return bd_fail(err, BD_UNSUPPORTED,
                   "it needs a masked language model's logits, but its output \"%s\" has %zu elements for "
                   "each token; export it for the task fill-mask",
                   output, model->width);
}

static bd_status follow_token_logits(bd_text_model *model, const bd_architecture *architecture, bd_error *err)
{
    model->task = BD_TASK_ENTITIES;
    if (architecture->head == BD_HEAD_TOKENS ||
        (architecture->head == BD_HEAD_AUTO && architecture->labels.count == model->width))
        return BD_OK;
    return bd_fail(err, BD_UNSUPPORTED,
                   "its output \"%s\" has logits for each token, and no config.json says that it is a token "
                   "classifier; for a masked language model's sparse vectors, set pooling = splade",
                   output_name(model));
}

/* For an output with a row for each token. */
static bd_status follow_tokens(bd_text_model *model, bd_text_settings *settings, bool is_overridden,
                               bd_error *err)
{
    bd_modules *modules = &model->modules;
    if (settings->obstacle.status != BD_OK)
        return bd_fail(err, settings->obstacle.status,
                       "%s (an export with a sentence_embedding output needs none of this, and the key "
                       "pooling skips it)",
                       settings->obstacle.message);
    bool pools = modules->poolings.count || modules->is_splade;
    if (settings->head == BD_HEAD_MASKED_LM || modules->is_splade) {
        BD_TRY(check_masked_lm(model, &settings->architecture, err));
    } else if (holds_logits(output_name(model), &settings->architecture)) {
        if (is_overridden)
            return bd_fail(err, BD_INVALID,
                           "pooling is set, but the model gives logits, and no vectors of tokens to pool");
        bd_modules_release(modules);
        return follow_token_logits(model, &settings->architecture, err);
    } else if (modules->gives_scores && !pools) {
        return bd_fail(err, BD_UNSUPPORTED,
                       "its modules need a classifier's logits, but its output is \"%s\"",
                       output_name(model));
    }
    model->guesses.pooling = !pools;
    if (!pools)
        modules->poolings =
            (bd_poolings){{settings->architecture.is_causal ? BD_POOLING_LAST : BD_POOLING_MEAN}, 1};
    model->task = modules->gives_scores ? BD_TASK_CLASSIFY
                  : modules->is_splade  ? BD_TASK_SPARSE
                                        : BD_TASK_EMBED;
    return BD_OK;
}

/* Whether an output that is one row already can be what the folder's modules would give. */
static bd_status check_pooled(const bd_text_model *model, const bd_text_settings *settings, bd_error *err)
{
    const bd_modules *modules = &model->modules;
    const char *output = output_name(model);
    if (strcmp(output, "pooler_output") == 0 && modules->poolings.count)
        return bd_fail(err, BD_UNSUPPORTED,
                       "its output is pooler_output, but its Pooling module needs last_hidden_state");
    if (strcmp(output, "logits") == 0 && settings->obstacle.status != BD_OK)
        return bd_fail(err, BD_UNSUPPORTED, "%s; export the model with it, and name the output scores",
                       settings->obstacle.message);
    for (size_t i = 0; i < model->prompts.count && modules->skips_prompt; i++)
        if (*model->prompts.items[i].text)
            return bd_fail(err, BD_UNSUPPORTED,
                           "its Pooling module sets include_prompt to false, but its output \"%s\" is pooled "
                           "with the prompt",
                           output);
    size_t width = model->width;
    for (size_t i = 0;
         i < modules->layers.count && modules->poolings.count && settings->obstacle.status == BD_OK; i++)
        width = modules->layers.items[i].out ? modules->layers.items[i].out : width;
    if (width != model->width)
        return bd_fail(err, BD_UNSUPPORTED,
                       "its modules give %zu elements, but its output \"%s\" has %zu; export the model with "
                       "a last_hidden_state output",
                       width, output, model->width);
    return BD_OK;
}

/* For an output with one row for the text. */
static bd_status follow_vector(bd_text_model *model, const bd_text_settings *settings, bd_error *err)
{
    BD_TRY(check_pooled(model, settings, err));
    bd_modules *modules = &model->modules;
    const char *output = output_name(model);
    bool is_sparse = modules->is_splade || strcmp(settings->model_type.text, "SparseEncoder") == 0;
    bool is_scores =
        model->width == 1 || strcmp(output, "scores") == 0 || holds_logits(output, &settings->architecture);
    model->task = is_scores ? BD_TASK_CLASSIFY : is_sparse ? BD_TASK_SPARSE : BD_TASK_EMBED;
    bool has_layers_left = modules->gives_scores && !modules->poolings.count && strcmp(output, "logits") == 0;
    if (!has_layers_left) {
        bool normalizes = modules->normalizes && settings->obstacle.status == BD_OK;
        bd_modules_release(modules);
        modules->normalizes = normalizes;
    }
    return BD_OK;
}

static bd_status measure_modules(bd_text_model *model, bd_error *err)
{
    const bd_modules *modules = &model->modules;
    bd_text_layers_size pooled;
    BD_TRY(bd_text_layers_measure(modules->token_layers, model->width, &model->token_size, err));
    BD_TRY(
        bd_text_layers_measure((bd_text_layers){modules->token_layers.items, modules->layers_before_pooling},
                               model->width, &pooled, err));
    BD_TRY(bd_text_layers_measure(modules->layers, pooled.width * BD_MAX(modules->poolings.count, (size_t)1),
                                  &model->vector_size, err));
    model->dimensions = model->vector_size.width;
    return BD_OK;
}

static bd_status bind_labels(bd_text_model *model, bd_architecture *architecture, bd_error *err)
{
    bd_score_function usual = model->dimensions == 1 ? BD_SCORE_SIGMOID : BD_SCORE_SOFTMAX;
    model->score_function = architecture->score_function ? architecture->score_function : usual;
    const bd_error *unread = &architecture->label_error;
    if (unread->status != BD_OK && model->task != BD_TASK_RERANK)
        return bd_fail(err, unread->status, "config.json: %s", unread->message);
    size_t count = architecture->labels.count;
    if (count == model->dimensions) {
        model->labels = architecture->labels;
        architecture->labels = (bd_labels){0};
        return BD_OK;
    }
    if (count && model->task != BD_TASK_RERANK && !model->modules.layers.count)
        return bd_fail(err, BD_INVALID,
                       "config.json has %zu labels in id2label, but the model gives %zu scores", count,
                       model->dimensions);
    model->guesses.labels = model->task != BD_TASK_RERANK;
    return bd_labels_number(&model->labels, model->dimensions, err);
}

static bd_status check_model_type(const bd_text_model *model, const char *type, bd_error *err)
{
    const char *served = model->task == BD_TASK_EMBED      ? "SentenceTransformer"
                         : model->task == BD_TASK_SPARSE   ? "SparseEncoder"
                         : model->task == BD_TASK_ENTITIES ? "token classifier"
                                                           : "CrossEncoder";
    if (!*type || strcmp(type, served) == 0)
        return BD_OK;
    return bd_fail(
        err, BD_UNSUPPORTED,
        "config_sentence_transformers.json has the model_type %s, but batchd would serve it as a %s", type,
        served);
}

/* transformers' pipelines, which classify and find entities, apply no template to a text. */
static bd_status check_messages(const bd_text_model *model, const bd_text_settings *settings, bd_error *err)
{
    if (!settings->takes_messages || model->task == BD_TASK_CLASSIFY || model->task == BD_TASK_ENTITIES)
        return BD_OK;
    return bd_fail(err, BD_UNSUPPORTED,
                   "its tokenizer has a chat_template, which batchd cannot apply; if the model takes plain "
                   "text, %s",
                   model->task == BD_TASK_EMBED && model->has_tokens
                       ? "add its modules.json, or set the key pooling"
                       : "remove the template from the folder");
}

bd_status bd_text_output_bind(bd_text_model *model, bd_text_settings *settings, uint64_t pooling,
                              bd_error *err)
{
    bool is_overridden = pooling != BD_CONFIG_POOLING_AUTO;
    if (is_overridden)
        override_pooling(settings, pooling);
    model->output = choose_output(model->servable.signature, settings, is_overridden);
    model->modules = settings->modules;
    settings->modules = (bd_modules){0};
    BD_TRY(measure_output(model, err));
    if (is_overridden && !model->has_tokens)
        return bd_fail(err, BD_INVALID, "pooling is set, but the model gives no vectors of tokens to pool");
    BD_TRY(model->has_tokens ? follow_tokens(model, settings, is_overridden, err)
                             : follow_vector(model, settings, err));
    BD_TRY(measure_modules(model, err));
    if (model->task == BD_TASK_CLASSIFY && model->dimensions == 1)
        model->task = BD_TASK_RERANK;
    BD_TRY(check_model_type(model, settings->model_type.text, err));
    BD_TRY(check_messages(model, settings, err));
    bool has_labels = model->task != BD_TASK_EMBED && model->task != BD_TASK_SPARSE;
    return has_labels ? bind_labels(model, &settings->architecture, err) : BD_OK;
}
