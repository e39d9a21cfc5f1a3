#include "config/config.h"

#include <ctype.h>
#include <string.h>

#include "config/keys.h"

enum {
    MOST_ITEMS = 4096 /* of one list, and of model sections */
};

bd_status bd_config_new(bd_config **out, bd_error *err)
{
    BD_AUTO(bd_config) config = calloc(1, sizeof *config);
    if (!config)
        return bd_no_memory(err);
    config->references = 1;
    for (bd_key key = 0; key < BD_KEY_COUNT; key++)
        if (bd_keys[key].initial)
            BD_TRY(bd_value_parse(&bd_keys[key], bd_keys[key].initial, &config->settings[key].number, err));
    *out = BD_TAKE(config);
    return BD_OK;
}

static void clear_texts(bd_text_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        free(list->items[i]);
    free(list->items);
    free(list->lines);
    *list = (bd_text_list){0};
}

static void clear_settings(bd_setting *settings)
{
    for (bd_key key = 0; key < BD_KEY_COUNT; key++)
        clear_texts(&settings[key].texts);
}

bd_config *bd_config_ref(const bd_config *config)
{
    bd_config *shared = (bd_config *)config;
    shared->references++;
    return shared;
}

void bd_config_unref(bd_config *config)
{
    if (!config || --config->references)
        return;
    for (size_t i = 0; i < config->model_count; i++) {
        free(config->models[i].name);
        clear_settings(config->models[i].settings);
    }
    free(config->models);
    clear_settings(config->settings);
    free(config->path);
    free(config);
}

bool bd_text_list_has(const bd_text_list *list, const char *text)
{
    for (size_t i = 0; i < list->count; i++)
        if (strcmp(list->items[i], text) == 0)
            return true;
    return false;
}

static bd_status add_text(bd_text_list *list, const char *text, int line, bd_error *err)
{
    if (list->count == MOST_ITEMS)
        return bd_fail(err, BD_TOO_LARGE, "it is given more than %d times", MOST_ITEMS);
    int *lines = reallocarray(list->lines, list->count + 1, sizeof *lines);
    list->lines = lines ? lines : list->lines;
    char **items = reallocarray(list->items, list->count + 1, sizeof *items);
    list->items = items ? items : list->items;
    if (!lines || !items || !(items[list->count] = strdup(text)))
        return bd_no_memory(err);
    lines[list->count++] = line;
    return BD_OK;
}

bd_status bd_setting_give(bd_setting *settings, bd_key key, const char *value, int line, bd_error *err)
{
    const bd_key_info *info = &bd_keys[key];
    bd_setting *setting = &settings[key];
    bool is_text = bd_value_is_text(info->kind);
    uint64_t number;
    BD_TRY(bd_value_parse(info, value, &number, err));
    if (setting->line == BD_FROM_FLAG && line != BD_FROM_FLAG)
        return BD_OK;

    if (setting->line == BD_FROM_DEFAULT || (setting->line == BD_FROM_FLAG) != (line == BD_FROM_FLAG)) {
        clear_texts(&setting->texts);
        setting->number = number;
        setting->line = line;
    } else if (!info->is_repeatable) {
        if (is_text ? bd_text_list_has(&setting->texts, value) : setting->number == number)
            return BD_OK;
        if (line == BD_FROM_FLAG)
            return bd_fail(err, BD_INVALID, "an earlier flag gives it a different value");
        return bd_fail(err, BD_INVALID, "line %d gives it a different value", setting->line);
    }
    return is_text ? add_text(&setting->texts, value, line, err) : BD_OK;
}

static bd_setting *find_model(const bd_config *config, const char *name)
{
    for (size_t i = 0; i < config->model_count; i++)
        if (strcmp(config->models[i].name, name) == 0)
            return config->models[i].settings;
    return NULL;
}

bd_status bd_config_model(bd_config *config, const char *name, bd_setting **out, bd_error *err)
{
    if (!*name || strchr(name, '/'))
        return bd_fail(err, BD_INVALID, "expected the model's name, without a slash");
    *out = find_model(config, name);
    if (*out)
        return BD_OK;
    if (config->model_count == MOST_ITEMS)
        return bd_fail(err, BD_TOO_LARGE, "there are more than %d model sections", MOST_ITEMS);

    bd_model_section *models = reallocarray(config->models, config->model_count + 1, sizeof *models);
    if (!models)
        return bd_no_memory(err);
    config->models = models;
    models[config->model_count] = (bd_model_section){.name = strdup(name)};
    if (!models[config->model_count].name)
        return bd_no_memory(err);
    *out = models[config->model_count++].settings;
    return BD_OK;
}

static bd_status copy_flags(const bd_setting *from, bd_setting *to, bd_error *err)
{
    for (bd_key key = 0; key < BD_KEY_COUNT; key++) {
        if (from[key].line != BD_FROM_FLAG)
            continue;
        to[key] = (bd_setting){.number = from[key].number, .line = BD_FROM_FLAG};
        for (size_t i = 0; i < from[key].texts.count; i++)
            BD_TRY(add_text(&to[key].texts, from[key].texts.items[i], BD_FROM_FLAG, err));
    }
    return BD_OK;
}

static bool has_flag(const bd_setting *settings)
{
    for (bd_key key = 0; key < BD_KEY_COUNT; key++)
        if (settings[key].line == BD_FROM_FLAG)
            return true;
    return false;
}

bd_status bd_config_reread(const bd_config *config, bd_config **out, bd_error *err)
{
    if (!config->path) {
        *out = bd_config_ref(config);
        return BD_OK;
    }
    BD_AUTO(bd_config) fresh = NULL;
    BD_TRY(bd_config_new(&fresh, err));
    BD_TRY(copy_flags(config->settings, fresh->settings, err));
    for (size_t i = 0; i < config->model_count; i++) {
        bd_setting *settings;
        if (!has_flag(config->models[i].settings))
            continue;
        BD_TRY(bd_config_model(fresh, config->models[i].name, &settings, err));
        BD_TRY(copy_flags(config->models[i].settings, settings, err));
    }
    BD_TRY(bd_config_read(fresh, config->path, err));
    if (!fresh->path)
        return bd_fail(err, BD_INVALID, "%s is no longer a regular file", config->path);
    *out = BD_TAKE(fresh);
    return BD_OK;
}

bd_status bd_config_set(bd_config *config, bd_key key, const char *value, bd_error *err)
{
    return bd_setting_give(config->settings, key, value, BD_FROM_FLAG, err);
}

char *bd_trim(char *text)
{
    for (size_t size = strlen(text); size && isspace((unsigned char)text[size - 1]);)
        text[--size] = '\0';
    while (isspace((unsigned char)*text))
        text++;
    return text;
}

bd_status bd_config_assign(bd_config *config, const char *assignment, bd_error *err)
{
    BD_AUTO_FREE char *copy = strdup(assignment);
    if (!copy)
        return bd_no_memory(err);
    char *value = copy, *place = strsep(&value, "=");
    char *first_dot = strchr(place, '.'), *last_dot = strrchr(place, '.');
    if (!value || !first_dot)
        return bd_fail(err, BD_INVALID, "expected SECTION.KEY=VALUE");
    *first_dot = *last_dot = '\0';

    bd_section section;
    bd_key key;
    bd_setting *settings = config->settings;
    BD_TRY(bd_section_find(bd_trim(place), &section, err));
    if ((section == BD_SECTION_MODEL) != (first_dot != last_dot))
        return bd_fail(err, BD_INVALID, "expected SECTION.KEY=VALUE or model.NAME.KEY=VALUE");
    BD_TRY(bd_key_find(section, bd_trim(last_dot + 1), &key, err));
    if (section == BD_SECTION_MODEL)
        BD_TRY(bd_config_model(config, first_dot + 1, &settings, err));
    return bd_setting_give(settings, key, bd_trim(value), BD_FROM_FLAG, err);
}

static uint64_t model_number(const bd_config *config, const bd_setting *own, bd_key key)
{
    return own && own[key].line != BD_FROM_DEFAULT ? own[key].number : config->settings[key].number;
}

uint64_t bd_config_model_number(const bd_config *config, const char *model, bd_key key)
{
    return model_number(config, find_model(config, model), key);
}

const char *bd_config_model_text(const bd_config *config, const char *model, bd_key key)
{
    const bd_setting *own = find_model(config, model);
    return own && own[key].texts.count ? own[key].texts.items[0] : NULL;
}

bool bd_config_gives(const bd_config *config, const char *model, bd_key key)
{
    const bd_setting *own = find_model(config, model);
    return config->settings[key].line != BD_FROM_DEFAULT || (own && own[key].line != BD_FROM_DEFAULT);
}

nd_precision bd_config_precision(const bd_config *config, const char *model)
{
    switch ((bd_config_precision_choice)bd_config_model_number(config, model, BD_KEY_PRECISION)) {
    case BD_CONFIG_PRECISION_INT16:
        return ND_PRECISION_INT16;
    case BD_CONFIG_PRECISION_BF16:
        return ND_PRECISION_BF16;
    case BD_CONFIG_PRECISION_FP32:
    case BD_CONFIG_PRECISION_TF32:
        break;
    }
    return ND_PRECISION_FP32;
}

bool bd_config_allows_tf32(const bd_config *config)
{
    uint64_t precision = bd_config_number(config, BD_KEY_PRECISION);
    return precision == BD_CONFIG_PRECISION_TF32 || precision == BD_CONFIG_PRECISION_BF16;
}

bd_batch_policy bd_config_policy(const bd_config *config, const char *model)
{
    const bd_setting *own = find_model(config, model);
    return (bd_batch_policy){
        .mode = (bd_batch_mode)model_number(config, own, BD_KEY_MODE),
        .max_batch_size = (int64_t)model_number(config, own, BD_KEY_MAX_BATCH_SIZE),
        .max_delay_ns = model_number(config, own, BD_KEY_MAX_DELAY),
        .queue_limit = model_number(config, own, BD_KEY_QUEUE_LIMIT),
        .timeout_ns = model_number(config, own, BD_KEY_TIMEOUT),
    };
}
