#include "serving/text_settings/modules.h"

#include <stdio.h>

#include "serving/text_settings/settings_file.h"

#define MODULES "modules.json"
#define POOLING_FOLDER "1_Pooling"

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
    BD_TRY(bd_settings_flag(settings, "include_prompt", &out->pools_prompt, err));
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

static bd_status read_module_file(const char *folder, const char *path, cJSON **out, bd_error *err)
{
    char name[PATH_MAX];
    snprintf(name, sizeof name, "%s/" BD_MODEL_SETTINGS, path);
    return bd_settings_read(folder, name, cJSON_Object, out, err);
}

/* `path` is the folder that modules.json names, or NULL. */
static bd_status read_pooling(const char *folder, const char *path, bd_modules *out, bd_error *err)
{
    BD_AUTO(cJSON) settings = NULL;
    BD_TRY(read_module_file(folder, path ? path : POOLING_FOLDER, &settings, err));
    out->is_pooling_missing = path && !settings;
    if (settings && read_pooling_keys(settings, out, err) != BD_OK)
        return bd_error_prefix(err, "%s/" BD_MODEL_SETTINGS, path ? path : POOLING_FOLDER);
    return BD_OK;
}

/* Before the pooling, there is no vector for it to scale. */
static bd_status read_normalize(const char *folder, const char *path, bool is_pooled, bd_modules *out,
                                bd_error *err)
{
    BD_AUTO(cJSON) settings = NULL;
    if (*path)
        BD_TRY(read_module_file(folder, path, &settings, err));
    BD_JSON_EACH (item, settings) {
        bool is_usual = bd_is_listed(item->string, BD_NAMES("module_input_name", "module_output_name")) &&
                        strcmp(bd_json_text(settings, item->string), "sentence_embedding") == 0;
        if (!is_usual && !cJSON_IsNull(item) && bd_settings_refuse(item, &out->obstacle) != BD_OK)
            bd_error_prefix(&out->obstacle, "%s/" BD_MODEL_SETTINGS, path);
    }
    out->normalizes |= is_pooled;
    return BD_OK;
}

/* The class of one of sentence-transformers' own modules, or the whole name of another. */
static const char *kind_of(const cJSON *module)
{
    const char *type = bd_json_text(module, "type");
    return bd_has_prefix(bd_string(type), "sentence_transformers.") ? strrchr(type, '.') + 1 : type;
}

bd_status bd_modules_read(const char *folder, bd_modules *out, bd_error *err)
{
    BD_AUTO(cJSON) modules = NULL;
    BD_TRY(bd_settings_read(folder, MODULES, cJSON_Array, &modules, err));
    *out = (bd_modules){.are_listed = modules, .pools_prompt = true};
    const char *pooling = NULL;
    BD_JSON_EACH (module, modules) {
        const char *kind = kind_of(module), *path = bd_json_text(module, "path");
        if (bd_settings_refuse_others(module, BD_NAMES("idx", "name", "path", "type", "kwargs"), err) !=
            BD_OK)
            return bd_error_prefix(err, MODULES);
        if (strcmp(kind, "Transformer") == 0) {
            snprintf(out->encoder, sizeof out->encoder, "%s", path);
        } else if (strcmp(kind, "Pooling") == 0) {
            pooling = path;
            out->normalizes = false;
        } else if (strcmp(kind, "Normalize") == 0) {
            BD_TRY(read_normalize(folder, path, pooling, out, err));
        } else if (strcmp(kind, "Dropout") != 0) {
            bd_error_set(&out->obstacle, BD_UNSUPPORTED, MODULES " has a %s module, which batchd cannot run",
                         bd_quote(bd_string(kind)).text);
            out->normalizes = false;
        }
    }
    return read_pooling(folder, pooling, out, err);
}

uint64_t bd_modules_stamp(const char *folder, uint64_t (*stamp)(const char *folder))
{
    uint64_t sum = bd_files_stamp(folder, MODULES) + bd_files_stamp(folder, POOLING_FOLDER);
    BD_AUTO(cJSON) modules = NULL;
    if (bd_settings_read(folder, MODULES, cJSON_Array, &modules, &(bd_error){0}) != BD_OK)
        return sum; /* loading reports it */
    BD_JSON_EACH (module, modules) {
        char path[PATH_MAX];
        if (bd_files_stat(folder, bd_json_text(module, "path"), path, NULL) == 0)
            sum += stamp(path);
    }
    return sum;
}
