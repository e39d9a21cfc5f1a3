#include "serving/text_settings/modules.h"

#include <stdio.h>

#include "serving/text_settings/layer_files.h"

#define MODULES "modules.json"
#define POOLING_FOLDER "1_Pooling"

/* The names under which modules hand on their results. */
#define TOKENS "token_embeddings"
#define SENTENCE "sentence_embedding"
#define SCORES "scores"

typedef struct reader {
    const char *folder;
    bd_modules *out;
    bd_error *obstacle;
    bd_quotation vector; /* the name of the text's one vector; "" until there is one */
} reader;

static const char *const pooling_names[BD_POOLING_COUNT] = {
    [BD_POOLING_FIRST] = "cls",
    [BD_POOLING_MAX] = "max",
    [BD_POOLING_MEAN] = "mean",
    [BD_POOLING_ROOT_MEAN] = "mean_sqrt_len_tokens",
    [BD_POOLING_WEIGHTED_MEAN] = "weightedmean",
    [BD_POOLING_LAST] = "lasttoken",
};

/* Older files have a switch for each pooling, and newer ones a name or a list of names. */
static const char *const pooling_keys[] = {
    [BD_POOLING_FIRST] = "pooling_mode_cls_token",
    [BD_POOLING_MAX] = "pooling_mode_max_tokens",
    [BD_POOLING_MEAN] = "pooling_mode_mean_tokens",
    [BD_POOLING_ROOT_MEAN] = "pooling_mode_mean_sqrt_len_tokens",
    [BD_POOLING_WEIGHTED_MEAN] = "pooling_mode_weightedmean_tokens",
    [BD_POOLING_LAST] = "pooling_mode_lasttoken",
    "pooling_mode",
    "include_prompt",
    "embedding_dimension",
    "word_embedding_dimension",
    NULL,
};

const char *bd_pooling_name(bd_pooling pooling)
{
    return pooling_names[pooling];
}

static bool add_pooling(const cJSON *name, bd_poolings *poolings)
{
    for (bd_pooling pooling = 0; pooling < BD_POOLING_COUNT && cJSON_IsString(name); pooling++) {
        if (strcasecmp(name->valuestring, pooling_names[pooling]) == 0 &&
            poolings->count < BD_POOLING_COUNT) {
            poolings->items[poolings->count++] = pooling;
            return true;
        }
    }
    return false;
}

static bd_status read_pooling_keys(const cJSON *settings, bd_modules *out, bd_error *err)
{
    BD_TRY(bd_settings_refuse_others(settings, pooling_keys, err));
    bool includes_prompt = true;
    BD_TRY(bd_settings_flag(settings, "include_prompt", &includes_prompt, err));
    out->skips_prompt = !includes_prompt;
    bd_poolings *poolings = &out->poolings;
    const cJSON *mode = bd_json_member(settings, "pooling_mode");
    bool is_known = !mode || cJSON_IsArray(mode) || add_pooling(mode, poolings);
    BD_JSON_EACH (item, mode)
        is_known &= add_pooling(item, poolings);
    if (!is_known)
        return bd_settings_refuse(mode, err);
    for (bd_pooling pooling = 0; pooling < BD_POOLING_COUNT && !mode; pooling++) {
        bool is_on = false;
        BD_TRY(bd_settings_flag(settings, pooling_keys[pooling], &is_on, err));
        if (is_on)
            poolings->items[poolings->count++] = pooling;
    }
    if (!poolings->count)
        *poolings = (bd_poolings){{BD_POOLING_MEAN}, 1};
    return BD_OK;
}

static bd_status read_splade_keys(const cJSON *settings, bd_modules *out, bd_error *err)
{
    BD_TRY(bd_settings_refuse_others(settings,
                                     BD_NAMES("activation_function", "chunk_size", "embedding_dimension",
                                              "pooling_strategy", "word_embedding_dimension"),
                                     err));
    BD_TRY(bd_settings_expect(settings, "pooling_strategy", BD_NAMES("max", "sum"), err));
    BD_TRY(bd_settings_expect(settings, "activation_function", BD_NAMES("relu", "log1p_relu"), err));
    out->is_splade = true;
    out->splade.sums = strcmp(bd_json_text(settings, "pooling_strategy"), "sum") == 0;
    out->splade.logs_twice = strcmp(bd_json_text(settings, "activation_function"), "log1p_relu") == 0;
    return BD_OK;
}

/* A module whose path is "" has no file of its own. */
static bd_status read_module_file(const char *folder, const char *path, cJSON **out, bd_error *err)
{
    char name[PATH_MAX];
    snprintf(name, sizeof name, "%s/" BD_MODEL_SETTINGS, path);
    return *path ? bd_settings_read(folder, name, cJSON_Object, out, err) : BD_OK;
}

static bd_status lacks_file(const char *kind, bd_error *err)
{
    return bd_fail(err, BD_INVALID, "the %s module in " MODULES " has no " BD_MODEL_SETTINGS "; download it",
                   kind);
}

/* It starts again from the tokens, so what earlier modules made of a vector is lost. */
static bd_status read_pooling(reader *self, const char *kind, const char *path, const cJSON *settings,
                              bd_error *err)
{
    bd_modules *out = self->out;
    bd_text_layers_release(&out->layers);
    *out = (bd_modules){out->token_layers, out->token_layers.count};
    self->vector = bd_quote(bd_string(SENTENCE));
    if (!settings) {
        lacks_file(kind, self->obstacle);
        return BD_OK;
    }
    if ((strcmp(kind, "Pooling") == 0 ? read_pooling_keys : read_splade_keys)(settings, out, err) != BD_OK)
        return bd_error_prefix(err, "%s/" BD_MODEL_SETTINGS, path);
    return BD_OK;
}

/* Finds the list that a layer belongs in. *out stays NULL if there is nothing of the name that it reads. */
static bd_status place_layer(reader *self, const cJSON *settings, bd_text_layers **out, bd_error *err)
{
    const char *input = SENTENCE;
    BD_TRY(bd_settings_string(settings, "module_input_name", &input, err));
    const char *output = input;
    BD_TRY(bd_settings_string(settings, "module_output_name", &output, err));
    bool is_for_tokens = strcmp(input, TOKENS) == 0;
    if (is_for_tokens != (strcmp(output, TOKENS) == 0))
        return bd_settings_refuse(bd_json_member(settings, "module_output_name"), err);
    if (is_for_tokens) {
        *out = &self->out->token_layers;
    } else if (*self->vector.text && strcmp(input, self->vector.text) == 0) {
        *out = &self->out->layers;
        self->vector = bd_quote(bd_string(output));
    } else if (*self->vector.text) {
        return bd_fail(err, BD_UNSUPPORTED,
                       "it reads \"%s\", but batchd keeps only the latest vector, which is \"%s\"",
                       bd_quote(bd_string(input)).text, self->vector.text);
    }
    return BD_OK;
}

static bd_status read_layer(reader *self, const char *kind, const char *path, const cJSON *settings,
                            bd_error *err)
{
    bool is_normalize = strcmp(kind, "Normalize") == 0;
    if (!settings && !is_normalize)
        return lacks_file(kind, err);
    bd_text_layers *layers = NULL;
    if (place_layer(self, settings, &layers, err) != BD_OK)
        return bd_error_prefix(err, "%s/" BD_MODEL_SETTINGS, path);
    if (!layers)
        return is_normalize
                   ? BD_OK
                   : bd_fail(err, BD_UNSUPPORTED, MODULES " has a %s module before any pooling", kind);
    __attribute__((cleanup(bd_text_layer_release))) bd_text_layer layer = {BD_TEXT_LAYER_UNIT_LENGTH};
    char own[PATH_MAX];
    snprintf(own, sizeof own, "%s/%s", self->folder, path);
    if (!is_normalize && (strcmp(kind, "Dense") == 0 ? bd_dense_read : bd_layer_norm_read)(
                             own, settings, &layer, err) != BD_OK)
        return bd_error_prefix(err, "the %s module in %s", kind, path);
    return bd_text_layers_add(layers, &layer, err);
}

/* The class of one of sentence-transformers' own modules, or the whole name of another. */
static const char *kind_of(const cJSON *module)
{
    const char *type = bd_json_text(module, "type");
    return bd_has_prefix(bd_string(type), "sentence_transformers.") ? strrchr(type, '.') + 1 : type;
}

static bool is_encoder(const cJSON *module)
{
    return bd_is_listed(kind_of(module), BD_NAMES("Transformer", "MLMTransformer"));
}

static bd_status read_module(reader *self, const cJSON *module, bd_error *err)
{
    const char *kind = kind_of(module), *path = bd_json_text(module, "path");
    bool pools = bd_is_listed(kind, BD_NAMES("Pooling", "SpladePooling"));
    if (!pools && !bd_is_listed(kind, BD_NAMES("Dense", "LayerNorm", "Normalize"))) {
        if (!is_encoder(module) && strcmp(kind, "Dropout") != 0 && self->obstacle->status == BD_OK)
            bd_error_set(self->obstacle, BD_UNSUPPORTED, MODULES " has a %s module, which batchd cannot run",
                         bd_quote(bd_string(kind)).text);
        return BD_OK;
    }
    BD_AUTO(cJSON) settings = NULL;
    BD_TRY(read_module_file(self->folder, path, &settings, err));
    if (pools)
        return read_pooling(self, kind, path, settings, err);
    if (self->obstacle->status == BD_OK &&
        read_layer(self, kind, path, settings, self->obstacle) == BD_NO_MEMORY)
        return bd_no_memory(err);
    return BD_OK;
}

static bool leaves_folder(const char *path)
{
    for (nd_string rest = bd_string(path); rest.size;)
        if (bd_string_is(bd_string_cut(&rest, '/'), ".."))
            return true;
    return *path == '/';
}

static bd_status read_list(const char *folder, cJSON **out, bd_error *err)
{
    BD_TRY(bd_settings_read(folder, MODULES, cJSON_Array, out, err));
    BD_JSON_EACH (module, *out) {
        if (bd_settings_refuse_others(module, BD_NAMES("idx", "name", "path", "type", "kwargs"), err) !=
            BD_OK)
            return bd_error_prefix(err, MODULES);
        const char *path = bd_json_text(module, "path");
        if (leaves_folder(path))
            return bd_fail(err, BD_INVALID, MODULES ": the path \"%s\" leads out of the model's folder",
                           bd_quote(bd_string(path)).text);
    }
    return BD_OK;
}

bd_status bd_encoder_module_read(const char *folder, bd_encoder_module *out, bd_error *err)
{
    BD_AUTO(cJSON) modules = NULL;
    BD_TRY(read_list(folder, &modules, err));
    *out = (bd_encoder_module){.is_listed = modules};
    BD_JSON_EACH (module, modules) {
        if (is_encoder(module)) {
            out->is_masked_lm = strcmp(kind_of(module), "MLMTransformer") == 0;
            snprintf(out->folder, sizeof out->folder, "%s", bd_json_text(module, "path"));
        }
    }
    return BD_OK;
}

/* A request may ask for the vector as it was before a last Normalize. */
static void part_last_normalize(bd_modules *modules)
{
    bd_text_layers *layers = &modules->layers;
    for (; layers->count && layers->items[layers->count - 1].kind == BD_TEXT_LAYER_UNIT_LENGTH;
         layers->count--)
        modules->normalizes = true;
}

bd_status bd_modules_read(const char *folder, bool from_scores, bd_modules *out, bd_error *obstacle,
                          bd_error *err)
{
    *out = (bd_modules){0};
    reader self = {folder, out, obstacle, bd_quote(bd_string(from_scores ? SCORES : ""))};
    BD_AUTO(cJSON) modules = NULL;
    BD_TRY(read_list(folder, &modules, err));
    BD_JSON_EACH (module, modules)
        BD_TRY(read_module(&self, module, err));
    if (!*self.vector.text) { /* an exporter may have left the list behind */
        BD_AUTO(cJSON) settings = NULL;
        BD_TRY(read_module_file(folder, POOLING_FOLDER, &settings, err));
        out->layers_before_pooling = out->token_layers.count;
        return settings ? read_pooling(&self, "Pooling", POOLING_FOLDER, settings, err) : BD_OK;
    }
    out->gives_scores = strcmp(self.vector.text, SCORES) == 0;
    if (!out->gives_scores)
        part_last_normalize(out);
    if (!bd_is_listed(self.vector.text, BD_NAMES(SENTENCE, SCORES)) && obstacle->status == BD_OK)
        bd_error_set(obstacle, BD_UNSUPPORTED,
                     "its last module gives \"%s\", and batchd reads " SENTENCE " or " SCORES,
                     self.vector.text);
    return BD_OK;
}

void bd_modules_release(bd_modules *modules)
{
    bd_text_layers_release(&modules->token_layers);
    bd_text_layers_release(&modules->layers);
    *modules = (bd_modules){0};
}

uint64_t bd_modules_stamp(const char *folder, uint64_t (*stamp)(const char *folder))
{
    uint64_t sum = bd_files_stamp(folder, MODULES) + bd_files_stamp(folder, POOLING_FOLDER);
    BD_AUTO(cJSON) modules = NULL;
    if (read_list(folder, &modules, &(bd_error){0}) != BD_OK)
        return sum; /* loading reports it */
    BD_JSON_EACH (module, modules) {
        char path[PATH_MAX];
        if (bd_files_stat(folder, bd_json_text(module, "path"), path, NULL) == 0)
            sum += stamp(path) + (is_encoder(module) ? 0 : bd_layer_files_stamp(path));
    }
    return sum;
}
