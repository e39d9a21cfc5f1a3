#include "server/text/model.h"

#include <errno.h>
#include <stdio.h>

#include "base/log.h"
#include "server/text/member.h"
#include "server/text/settings.h"
#include "text/pooling.h"

enum {
    LARGEST_TOKENIZER = 256 << 20,
    PROBE_LENGTH = 3,
};

static bd_status read_tokenizer(bd_text_model *model, const char *folder, bool lowers, bd_error *err)
{
    BD_AUTO_BYTES json = {0};
    BD_TRY(bd_files_read_text(folder, BD_TOKENIZER_FILE, LARGEST_TOKENIZER, &json, err));
    if (bd_tokenizer_read((nd_string){json.data, json.size}, lowers, &model->tokenizer, err) != BD_OK)
        return bd_error_prefix(err, BD_TOKENIZER_FILE);
    return BD_OK;
}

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
    const char *names[] = {"logits", wants_tokens ? "last_hidden_state" : "sentence_embedding",
                           "token_embeddings", "last_hidden_state"};
    for (size_t name = 0; name < BD_COUNT(names); name++)
        for (size_t i = 0; i < signature->output_count; i++)
            if (strcmp(signature->outputs[i].name, names[name]) == 0)
                return i;
    return 0;
}

static bd_status make_blank(const bd_version *version, size_t length, bd_text_member **out, bd_error *err)
{
    BD_AUTO_FREE int32_t *ids = calloc(length, sizeof *ids);
    if (!ids)
        return bd_no_memory(err);
    return bd_text_member_new(version, &(bd_sequence){BD_FRAME_NONE, {ids}, {length}}, out, err);
}

/* Exporters leave extents unnamed, so only a run tells what a model gives. */
static bd_status probe(const bd_version *version, nd_shape *shape, bd_error *err)
{
    BD_AUTO(bd_text_member) member = NULL;
    BD_TRY(make_blank(version, PROBE_LENGTH, &member, err));
    BD_TRY(bd_version_run(version, &member->infer, err));
    *shape = member->infer.outputs[version->text->output].shape;
    return BD_OK;
}

/* An exporter may have cut off a classifier's head, but then it names the output for what is left. */
static bool holds_logits(const char *output, bool is_classifier)
{
    return strstr(output, "logits") ||
           (is_classifier && !strstr(output, "hidden") && !strstr(output, "embedding"));
}

static bd_status find_task(const bd_version *version, bool is_classifier, bool *has_tokens, bd_error *err)
{
    bd_text_model *model = version->text;
    const bd_port *port = &version->contract.signature.outputs[model->output];
    nd_shape shape;
    if (probe(version, &shape, err) != BD_OK)
        return bd_error_prefix(err, "it fails on a text of %d tokens", PROBE_LENGTH);
    model->width = shape.rank ? (size_t)shape.dims[shape.rank - 1] : 1;
    *has_tokens = shape.rank == 3 && shape.dims[1] == PROBE_LENGTH;
    bool is_one_row = (shape.rank < 2 || shape.dims[0] == 1) && (shape.rank < 3 || *has_tokens);
    model->task = model->width == 1 && !*has_tokens ? BD_TEXT_RERANK : BD_TEXT_EMBED;
    if (is_one_row && model->width &&
        (model->task == BD_TEXT_RERANK || !holds_logits(port->name, is_classifier)))
        return BD_OK;
    return bd_fail(
        err, BD_UNSUPPORTED,
        "its output \"%s\" has the shape %s for %d tokens, and is neither an embedding nor one score",
        port->name, nd_shape_text(&shape).text, PROBE_LENGTH);
}

static bd_status bind_output(const bd_version *version, const bd_text_settings *settings, uint64_t pooling,
                             bd_error *err)
{
    static const unsigned overrides[] = {
        [BD_CONFIG_POOLING_MEAN] = 1U << BD_POOLING_MEAN,
        [BD_CONFIG_POOLING_CLS] = 1U << BD_POOLING_FIRST,
        [BD_CONFIG_POOLING_MAX] = 1U << BD_POOLING_MAX,
    };
    bd_text_model *model = version->text;
    bool is_overridden = pooling != BD_CONFIG_POOLING_AUTO, has_tokens = false;
    model->output = choose_output(&version->contract.signature, is_overridden);
    BD_TRY(find_task(version, settings->is_classifier, &has_tokens, err));
    if (is_overridden && !has_tokens)
        return bd_fail(err, BD_INVALID, "pooling is set, but the model gives no vectors of tokens to pool");
    if (!is_overridden && has_tokens && *settings->unusable.text)
        return bd_fail(err, BD_UNSUPPORTED,
                       "modules.json has a %s module, which batchd cannot run; export the model with a "
                       "sentence_embedding output, or set pooling to do without the module",
                       settings->unusable.text);
    if (!is_overridden && has_tokens && settings->is_pooling_missing)
        return bd_fail(err, BD_INVALID,
                       "the Pooling module in modules.json has no config.json; download it, or set pooling");
    if (has_tokens)
        model->poolings = is_overridden ? overrides[pooling] : settings->poolings;
    model->dimensions = model->width * (has_tokens ? (size_t)__builtin_popcount(model->poolings) : 1);
    return BD_OK;
}

static bool takes_length(const bd_version *version, size_t length)
{
    BD_AUTO(bd_text_member) member = NULL;
    return make_blank(version, length, &member, &(bd_error){0}) != BD_INVALID;
}

/* Where the files are silent or wrong, the model's shapes may still tell where its positions end. */
static bd_status limit_length(const bd_version *version, size_t stated, bd_error *err)
{
    bd_text_model *model = version->text;
    size_t good = takes_length(version, stated) ? stated : PROBE_LENGTH;
    for (size_t bad = stated; good + 1 < bad;) {
        size_t middle = good + (bad - good) / 2;
        *(takes_length(version, middle) ? &good : &bad) = middle;
    }
    model->length_limit = good;
    bd_sequence empty = {model->task == BD_TEXT_RERANK ? BD_FRAME_PAIR : BD_FRAME_SINGLE};
    if (good <= bd_sequence_length(model->tokenizer, &empty))
        return bd_fail(err, BD_INVALID, "its length limit of %zu tokens leaves no room for text", good);
    return BD_OK;
}

static bd_status prepare(const bd_version *version, const char *folder, const bd_config *config,
                         bd_error *err)
{
    bd_text_model *model = version->text;
    model->normalizes = bd_config_model_number(config, version->name, BD_KEY_NORMALIZE);
    bd_text_settings settings;
    BD_TRY(bd_text_settings_read(folder, &settings, err));
    BD_TRY(read_tokenizer(model, folder, settings.lowers, err));
    BD_TRY(bind_inputs(model, &version->contract.signature, err));
    BD_TRY(
        bind_output(version, &settings, bd_config_model_number(config, version->name, BD_KEY_POOLING), err));
    return limit_length(version, settings.length_limit, err);
}

static bool has_tokenizer(const char *folder)
{
    char path[PATH_MAX];
    return bd_files_look(folder, BD_TOKENIZER_FILE, path, &(struct stat){0}) != ENOENT;
}

bd_status bd_text_model_load(bd_version *version, const bd_survey *survey, const bd_version_file *file,
                             const bd_config *config, bd_error *err)
{
    char own[PATH_MAX];
    snprintf(own, sizeof own, "%s/%s", survey->folder, file->number);
    const char *folder = survey->versions.are_numbered && has_tokenizer(own) ? own : survey->folder;
    if (!has_tokenizer(folder))
        return BD_OK;
    bd_text_model *model = version->text = calloc(1, sizeof *model);
    if (!model)
        return bd_no_memory(err);
    struct stat status;
    model->created = stat(file->path, &status) == 0 ? status.st_mtime : 0;
    if (prepare(version, folder, config, err) == BD_OK) {
        bd_log(BD_LOG_INFO, "model \"%s\": %s texts of up to %zu tokens", version->name,
               model->task == BD_TEXT_EMBED ? "embeds" : "reranks", model->length_limit);
    } else if (err->status == BD_NO_MEMORY) {
        return BD_NO_MEMORY;
    } else {
        model->refusal = *err;
        bd_log(BD_LOG_WARNING, "model \"%s\" takes tensors but not text: %s", version->name, err->message);
    }
    return BD_OK;
}

void bd_text_model_free(bd_text_model *model)
{
    if (model)
        bd_tokenizer_free(model->tokenizer);
    free(model);
}

bd_status bd_text_model_check_successor(const bd_version *fresh, const bd_versions *serving, bd_error *err)
{
    bool is_damaged = fresh->text && fresh->text->refusal.status == BD_INVALID;
    if (is_damaged && serving->count && bd_takes_text(serving->items[0]))
        return bd_fail(err, BD_INVALID, "%s", fresh->text->refusal.message);
    return BD_OK;
}

bd_status bd_text_model_check(const bd_version *version, bd_error *err)
{
    const bd_text_model *model = version->text;
    if (bd_takes_text(version))
        return BD_OK;
    return bd_fail(err, BD_INVALID, "model \"%s\" takes tensors but not text: %s", version->name,
                   model ? model->refusal.message : "serve a folder that holds its " BD_TOKENIZER_FILE);
}
