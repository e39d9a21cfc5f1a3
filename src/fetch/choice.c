#include "fetch/choice.h"

#include <argz.h>
#include <libgen.h>
#include <stdio.h>

#include "base/json/tree.h"
#include "model/import/common/file.h"
#include "model/import/hub/hub.h"
#include "model/import/hub/safetensors.h"
#include "model/import/onnx/data_files.h"

#define CONFIG "config.json"
#define MODULES "modules.json"
#define PICKLE "pytorch_model.bin"

enum {
    LARGEST_JSON = 16 << 20,
    MOST_MODULES = 64,
};

/* What becomes of a file that the cache lacks. One that a later release adds must not be VITAL, or the
 * models that are cached already would need the network again. */
typedef enum importance {
    VITAL,       /* the model is not whole, unless the repository is known to lack it too */
    MINOR,       /* the model is whole but in doubt, unless the repository is known to have it */
    REPLACEABLE, /* the model is in doubt, and the next choice is tried */
} importance;

typedef struct walk {
    const bd_file_source *source;
    bd_choice *choice;
    cJSON *modules, *config;
    char encoder[BD_HF_NAME_SIZE]; /* the Transformer module's folder */
    char name[BD_HF_NAME_SIZE];    /* of the file that was looked for last */
    bool is_found;
    bd_error *err;
} walk;

bd_status bd_hf_read_json(const char *path, cJSON **out, bd_error *err)
{
    BD_AUTO_FREE char *text = NULL;
    size_t size;
    BD_TRY(bd_read_whole_file(path, LARGEST_JSON, &text, &size, err));
    bd_json json = bd_json_open(text, size, err);
    BD_AUTO(cJSON) root = bd_json_tree(&json);
    if (bd_json_close(&json) != BD_OK)
        return json.status == BD_INVALID ? bd_error_prefix(err, "it is not valid JSON") : json.status;
    *out = BD_TAKE(root);
    return BD_OK;
}

static bd_status fail_uncached(const char *name, bd_error *err)
{
    return bd_fail(err, BD_NOT_FOUND, "the copy in the cache lacks %s", name);
}

static bd_status fail_outside(const char *origin, const char *name, bd_error *err)
{
    return bd_fail(
        err, BD_INVALID,
        "%s names \"%s\", which is not a plain path inside the repository; its publisher must mend "
        "that",
        origin, bd_quote(bd_string(name)).text);
}

/* Sets w->name and w->is_found, as do the next few. */
static bd_status look(walk *w, const char *folder, const char *name, importance how)
{
    if (!bd_hf_join(folder, name, w->name))
        return fail_outside(MODULES, folder, w->err);
    bd_presence presence;
    BD_TRY(w->source->look(w->source->context, w->name, &presence, w->err));
    w->is_found = presence == BD_FILE_PRESENT;
    if (w->is_found || presence == BD_FILE_ABSENT)
        return BD_OK;
    if (how == VITAL || (how == MINOR && presence == BD_FILE_NOT_CACHED))
        return fail_uncached(w->name, w->err);
    if (!*w->choice->doubt)
        memcpy(w->choice->doubt, w->name, sizeof w->name);
    return BD_OK;
}

/* The encoder's files lie in its folder, or else at the top. */
static bd_status look_for_first(walk *w, const char *const *names, importance how)
{
    for (w->is_found = false; *names && !w->is_found; names++) {
        BD_TRY(look(w, w->encoder, *names, how));
        if (!w->is_found && *w->encoder)
            BD_TRY(look(w, "", *names, how));
    }
    return BD_OK;
}

static bd_status take_found(const walk *w)
{
    return w->is_found && w->source->take ? w->source->take(w->source->context, w->name, w->err) : BD_OK;
}

static bd_status take(walk *w, const char *folder, const char *name, importance how)
{
    BD_TRY(look(w, folder, name, how));
    return take_found(w);
}

static bd_status take_first(walk *w, const char *const *names, importance how)
{
    BD_TRY(look_for_first(w, names, how));
    return take_found(w);
}

static bd_status read_found(const walk *w, cJSON **out)
{
    char path[PATH_MAX];
    if (w->is_found &&
        bd_hf_read_json(bd_hf_cache_file(w->source->cache, w->name, path), out, w->err) != BD_OK)
        return bd_error_prefix(w->err, "%s", w->name);
    return BD_OK;
}

static bool is_of_class(const cJSON *module, const char *const *classes)
{
    const char *dot = strrchr(bd_json_text(module, "type"), '.');
    return dot && bd_is_listed(dot + 1, classes);
}

static bool is_encoder(const cJSON *module)
{
    return is_of_class(module, BD_NAMES("Transformer", "MLMTransformer"));
}

static bd_status read_modules(walk *w)
{
    BD_TRY(take(w, "", MODULES, VITAL));
    BD_TRY(read_found(w, &w->modules));
    if (w->modules && (!cJSON_IsArray(w->modules) || cJSON_GetArraySize(w->modules) > MOST_MODULES))
        return bd_fail(w->err, BD_INVALID, MODULES ": expected a list of at most %d modules", MOST_MODULES);
    BD_JSON_EACH (module, w->modules) {
        const char *path = bd_json_text(module, "path");
        if (!bd_hf_join(path, "", is_encoder(module) ? w->encoder : w->name))
            return fail_outside(MODULES, path, w->err);
    }
    return BD_OK;
}

/* The importer reads it beside the weights, so they must be in *folder too. */
static bd_status read_config(walk *w, const char **folder)
{
    BD_TRY(take_first(w, BD_NAMES(CONFIG), VITAL));
    *folder = strchr(w->name, '/') ? w->encoder : "";
    return read_found(w, &w->config);
}

static bool has_weights(const cJSON *module)
{
    return is_of_class(module, BD_NAMES("Dense", "LayerNorm"));
}

static bd_status refuse_pickle(const char *name, bd_error *err)
{
    return bd_fail(err, BD_UNSUPPORTED,
                   "its weights are only pickled (%s), which batchd does not read, as a pickle can run code; "
                   "name a revision that has safetensors, such as @refs/pr/1 if that converts them, or save "
                   "the model again with save_pretrained and serve that folder",
                   name);
}

static bd_status check_module_weights(walk *w)
{
    BD_JSON_EACH (module, w->modules) {
        if (!has_weights(module))
            continue;
        BD_TRY(look(w, bd_json_text(module, "path"), BD_SAFETENSORS_FILE, VITAL));
        if (w->is_found)
            continue;
        BD_TRY(look(w, bd_json_text(module, "path"), PICKLE, REPLACEABLE));
        if (w->is_found)
            return refuse_pickle(w->name, w->err);
    }
    return BD_OK;
}

static bd_status choose_weights(walk *w, const char *folder)
{
    bd_error refusal = {BD_UNSUPPORTED, "it has no " CONFIG "; name a repository that has one of these"};
    bool is_known = w->config && bd_hub_check_config(w->config, &refusal) == BD_OK;
    w->is_found = false;
    if (is_known)
        BD_TRY(look(w, folder, BD_SAFETENSORS_FILE, REPLACEABLE));
    if (is_known && !w->is_found)
        BD_TRY(look(w, folder, BD_SAFETENSORS_INDEX, REPLACEABLE));
    if (w->is_found)
        *w->choice->doubt = '\0'; /* a repository has one file or shards, and hardly ever both */
    if (!w->is_found)
        BD_TRY(look_for_first(w, BD_NAMES("model.onnx", "onnx/model.onnx"), REPLACEABLE));
    if (w->is_found) {
        memcpy(w->choice->weights, w->name, sizeof w->name);
        return bd_is_safetensors(w->name) ? check_module_weights(w) : BD_OK;
    }
    if (*w->choice->doubt)
        return fail_uncached("the weights", w->err);
    if (!is_known)
        return bd_fail(w->err, BD_UNSUPPORTED, "it has neither model.onnx nor onnx/model.onnx, and %s%s",
                       w->config ? "its " CONFIG " cannot be followed: " : "", refusal.message);
    BD_TRY(look_for_first(w, BD_NAMES(PICKLE, PICKLE ".index.json"), REPLACEABLE));
    if (w->is_found)
        return refuse_pickle(w->name, w->err);
    return bd_fail(w->err, BD_UNSUPPORTED,
                   "it has no " BD_SAFETENSORS_FILE ", model.onnx or onnx/model.onnx; name a repository or a "
                   "revision that has one");
}

static bd_status take_tokenizer(walk *w)
{
    BD_TRY(take_first(w, BD_NAMES("tokenizer_config.json"), VITAL));
    bool is_expected = w->is_found;
    BD_TRY(take_first(w, BD_NAMES("special_tokens_map.json"), MINOR));
    BD_TRY(take_first(w, BD_NAMES("added_tokens.json"), MINOR));
    BD_TRY(take_first(w, BD_NAMES("chat_template.jinja"), MINOR));
    BD_TRY(take_first(w, BD_NAMES("tokenizer.json"), MINOR));
    if (w->is_found)
        return BD_OK;
    BD_TRY(take_first(w, BD_NAMES("vocab.txt"), MINOR));
    bool has_vocabulary = w->is_found;
    BD_TRY(take_first(w, BD_NAMES("vocab.json"), MINOR));
    has_vocabulary |= w->is_found;
    if (w->is_found)
        BD_TRY(take_first(w, BD_NAMES("merges.txt"), VITAL));
    const char *const *pieces =
        BD_NAMES("sentencepiece.bpe.model", "spm.model", "spiece.model", "tokenizer.model");
    if (!has_vocabulary)
        BD_TRY(take_first(w, pieces, is_expected ? VITAL : MINOR));
    return BD_OK;
}

/* Only an ONNX model takes images, and none that has a tokenizer. */
static bd_status take_image_processor(walk *w)
{
    if (bd_is_safetensors(w->choice->weights))
        return BD_OK;
    BD_TRY(look_for_first(w, BD_NAMES("tokenizer_config.json"), VITAL));
    return w->is_found ? BD_OK : take(w, "", "preprocessor_config.json", MINOR);
}

static bd_status take_settings(walk *w)
{
    importance how = w->modules ? VITAL : MINOR;
    BD_TRY(take(w, "", "config_sentence_transformers.json", how));
    BD_TRY(take_first(w, BD_NAMES("sentence_bert_config.json"), how));
    if (!w->modules)
        return take(w, "1_Pooling", CONFIG, MINOR);
    if (!w->is_found)
        BD_TRY(take_first(w,
                          BD_NAMES("sentence_roberta_config.json", "sentence_distilbert_config.json",
                                   "sentence_camembert_config.json", "sentence_albert_config.json",
                                   "sentence_xlm-roberta_config.json", "sentence_xlnet_config.json"),
                          MINOR));
    BD_JSON_EACH (module, w->modules) {
        if (is_encoder(module))
            continue;
        const char *path = bd_json_text(module, "path");
        BD_TRY(take(w, path, CONFIG, is_of_class(module, BD_NAMES("Normalize")) ? MINOR : VITAL));
        if (has_weights(module))
            BD_TRY(take(w, path, BD_SAFETENSORS_FILE, VITAL));
    }
    return BD_OK;
}

/* A missing shard or data file fails the load, so these may come after the file that names them. */
static bd_status take_weights(walk *w)
{
    const char *weights = w->choice->weights;
    char path[PATH_MAX], folder[BD_HF_NAME_SIZE];
    BD_TRY(take(w, "", weights, VITAL));
    bd_hf_cache_file(w->source->cache, weights, path);
    BD_AUTO_FREE char *names = NULL;
    size_t size;
    if ((bd_is_safetensors(weights) ? bd_safetensors_list_shards
                                    : bd_onnx_list_data_files)(path, &names, &size, w->err) != BD_OK)
        return bd_error_prefix(w->err, "%s", weights);
    const char *beside = dirname(memcpy(folder, weights, sizeof folder));
    for (const char *name = NULL; (name = argz_next(names, size, name));) {
        if (!bd_hf_join(beside, name, w->name) || !*w->name)
            return fail_outside(weights, name, w->err);
        BD_TRY(look(w, beside, name, VITAL));
        if (!w->is_found)
            return bd_fail(w->err, BD_INVALID,
                           "%s names %s, which the repository lacks; its publisher must mend that", weights,
                           w->name);
    }
    for (const char *name = NULL; w->source->take && (name = argz_next(names, size, name));)
        BD_TRY(take(w, beside, name, VITAL));
    return BD_OK;
}

static void release(walk *w)
{
    cJSON_Delete(w->modules);
    cJSON_Delete(w->config);
}

bd_status bd_choose_files(const bd_file_source *source, bd_choice *out, bd_error *err)
{
    *out = (bd_choice){0};
    __attribute__((cleanup(release))) walk w = {.source = source, .choice = out, .err = err};
    const char *folder;
    BD_TRY(read_modules(&w));
    BD_TRY(read_config(&w, &folder));
    BD_TRY(choose_weights(&w, folder));
    BD_TRY(take_tokenizer(&w));
    BD_TRY(take_image_processor(&w));
    BD_TRY(take_settings(&w));
    return take_weights(&w);
}
