#include "server/text/settings.h"

#include <cJSON.h>
#include <errno.h>
#include <math.h>
#include <stdio.h>

#include "base/util.h"
#include "text/pooling.h"

#define MODEL_SETTINGS "config.json"
#define TOKENIZER_SETTINGS "tokenizer_config.json"
#define SENTENCE_SETTINGS "sentence_bert_config.json"
#define MODULES "modules.json"
#define POOLING_FOLDER "1_Pooling"

enum {
    LARGEST_FILE = 16 << 20,
    BERT_LENGTH = 512,
    LONGEST_LENGTH = 1 << 17, /* transformers writes 1e30 for a length that it does not know */
};

static void delete_json(cJSON **json)
{
    cJSON_Delete(*json);
}

#define AUTO_JSON __attribute__((cleanup(delete_json))) cJSON *

/* Leaves *out alone if there is no such file. */
static bd_status read_json(const char *folder, const char *name, cJSON **out, bd_error *err)
{
    char path[PATH_MAX];
    if (bd_files_look(folder, name, path, &(struct stat){0}) == ENOENT)
        return BD_OK;
    BD_AUTO_BYTES text = {0};
    BD_TRY(bd_files_read_text(folder, name, LARGEST_FILE, &text, err));
    const char *end = text.data;
    *out = cJSON_ParseWithLengthOpts(text.data, text.size, &end, false);
    return *out ? BD_OK
                : bd_fail(err, BD_INVALID, "%s: it is not valid JSON at byte %td", path, end - text.data);
}

/* "" if there is none. */
static const char *text_at(const cJSON *object, const char *key)
{
    const char *text = cJSON_GetStringValue(cJSON_GetObjectItem(object, key));
    return text ? text : "";
}

/* *out becomes 0 if the file gives no length that can be meant. */
static bd_status read_length(const cJSON *object, const char *file, const char *key, size_t *out,
                             bd_error *err)
{
    const cJSON *item = cJSON_GetObjectItem(object, key);
    char *rest = "";
    double length = cJSON_IsString(item) ? strtod(item->valuestring, &rest) : cJSON_GetNumberValue(item);
    if (*rest || (item && isnan(length) && !cJSON_IsNull(item)))
        return bd_fail(err, BD_INVALID, "%s: expected a number for \"%s\"", file, key);
    *out = length >= 1 && length <= LONGEST_LENGTH ? (size_t)length : 0;
    return BD_OK;
}

static size_t least_given(size_t a, size_t b)
{
    return a && b ? BD_MIN(a, b) : BD_MAX(a, b);
}

static bd_status read_encoder(const char *folder, bd_text_settings *out, bd_error *err)
{
    AUTO_JSON model = NULL;
    AUTO_JSON tokenizer = NULL;
    AUTO_JSON sentences = NULL;
    BD_TRY(read_json(folder, MODEL_SETTINGS, &model, err));
    BD_TRY(read_json(folder, TOKENIZER_SETTINGS, &tokenizer, err));
    BD_TRY(read_json(folder, SENTENCE_SETTINGS, &sentences, err));
    size_t positions, stated;
    BD_TRY(read_length(model, MODEL_SETTINGS, "max_position_embeddings", &positions, err));
    const char *kind = text_at(model, "model_type");
    if (positions > 2 && (strcmp(kind, "mpnet") == 0 || strstr(kind, "roberta"))) /* they count from 2 */
        positions -= 2;
    BD_TRY(read_length(sentences, SENTENCE_SETTINGS, "max_seq_length", &stated, err));
    if (!stated)
        BD_TRY(read_length(tokenizer, TOKENIZER_SETTINGS, "model_max_length", &stated, err));
    size_t limit = least_given(stated, positions);
    out->length_limit = limit ? limit : BERT_LENGTH;
    const cJSON *architecture = cJSON_GetArrayItem(cJSON_GetObjectItem(model, "architectures"), 0);
    out->is_classifier = cJSON_IsString(architecture) && strstr(architecture->valuestring, "Classification");
    out->lowers = cJSON_IsTrue(cJSON_GetObjectItem(sentences, "do_lower_case"));
    return BD_OK;
}

/* Older files have a switch for each pooling, and newer ones a name or a list of names. */
static const struct {
    const char *key, *name;
} poolings[BD_POOLING_COUNT] = {
    [BD_POOLING_FIRST] = {"pooling_mode_cls_token", "cls"},
    [BD_POOLING_MAX] = {"pooling_mode_max_tokens", "max"},
    [BD_POOLING_MEAN] = {"pooling_mode_mean_tokens", "mean"},
    [BD_POOLING_ROOT_MEAN] = {"pooling_mode_mean_sqrt_len_tokens", "mean_sqrt_len_tokens"},
    [BD_POOLING_WEIGHTED_MEAN] = {"pooling_mode_weightedmean_tokens", "weightedmean"},
    [BD_POOLING_LAST] = {"pooling_mode_lasttoken", "lasttoken"},
};

/* False unless it is one that comes after those in *chosen, which is the order that they are joined in. */
static bool add_pooling(const cJSON *name, unsigned *chosen)
{
    for (unsigned i = 0; i < BD_POOLING_COUNT && cJSON_IsString(name); i++) {
        if (strcasecmp(name->valuestring, poolings[i].name) == 0 && *chosen >> i == 0) {
            *chosen |= 1U << i;
            return true;
        }
    }
    return false;
}

/* `module` is the folder that modules.json names, or NULL. */
static bd_status read_pooling(const char *folder, const char *module, bd_text_settings *out, bd_error *err)
{
    char name[PATH_MAX];
    snprintf(name, sizeof name, "%s/" MODEL_SETTINGS, module ? module : POOLING_FOLDER);
    AUTO_JSON settings = NULL;
    BD_TRY(read_json(folder, name, &settings, err));
    if (module && !settings) /* so there is no telling what it does */
        out->is_pooling_missing = true;
    const cJSON *mode = cJSON_GetObjectItem(settings, "pooling_mode");
    bool is_known = !cJSON_IsString(mode) || add_pooling(mode, &out->poolings);
    for (const cJSON *item = mode ? mode->child : NULL; item; item = item->next)
        is_known &= add_pooling(item, &out->poolings);
    if (!is_known)
        return bd_fail(err, BD_UNSUPPORTED, "%s/%s: batchd does not support this pooling_mode", folder, name);
    bool is_named = out->poolings;
    for (unsigned i = 0; i < BD_POOLING_COUNT && !is_named; i++)
        if (cJSON_IsTrue(cJSON_GetObjectItem(settings, poolings[i].key)))
            out->poolings |= 1U << i;
    if (!out->poolings)
        out->poolings = 1U << BD_POOLING_MEAN;
    return BD_OK;
}

static bd_status read_modules(const char *folder, bd_text_settings *out, bd_error *err)
{
    AUTO_JSON modules = NULL;
    BD_TRY(read_json(folder, MODULES, &modules, err));
    const char *pooling = NULL;
    for (const cJSON *module = modules ? modules->child : NULL; module; module = module->next) {
        const char *type = text_at(module, "type"), *dot = strrchr(type, '.'), *kind = dot ? dot + 1 : type;
        if (strcmp(kind, "Pooling") == 0)
            pooling = text_at(module, "path");
        else if (strcmp(kind, "Transformer") != 0 && strcmp(kind, "Normalize") != 0)
            out->unusable = bd_quote(bd_string(kind));
    }
    return read_pooling(folder, pooling, out, err);
}

bd_status bd_text_settings_read(const char *folder, bd_text_settings *out, bd_error *err)
{
    *out = (bd_text_settings){0};
    BD_TRY(read_encoder(folder, out, err));
    return read_modules(folder, out, err);
}

uint64_t bd_text_settings_stamp(const char *folder)
{
    static const char *const names[] = {BD_TOKENIZER_FILE, MODEL_SETTINGS, TOKENIZER_SETTINGS,
                                        SENTENCE_SETTINGS, MODULES,        POOLING_FOLDER};
    uint64_t stamp = 0;
    for (size_t i = 0; i < BD_COUNT(names); i++)
        stamp += bd_files_stamp(folder, names[i]);
    return stamp;
}
