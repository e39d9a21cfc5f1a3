/* Tells two configs apart. */
#include <stdio.h>
#include <string.h>

#include "config/keys.h"

static bool includes(const bd_text_list *list, const bd_text_list *part)
{
    for (size_t i = 0; i < part->count; i++)
        if (!bd_text_list_has(list, part->items[i]))
            return false;
    return true;
}

static bool differ(const bd_setting *a, const bd_setting *b)
{
    return a->number != b->number || !includes(&a->texts, &b->texts) || !includes(&b->texts, &a->texts);
}

bool bd_config_differs(const bd_config *a, const bd_config *b, bd_key key)
{
    return differ(&a->settings[key], &b->settings[key]);
}

bool bd_config_has_same_models(const bd_config *a, const bd_config *b)
{
    if (a->model_count != b->model_count)
        return false;
    for (size_t i = 0; i < a->model_count; i++)
        if (strcmp(a->models[i].name, b->models[i].name) != 0 ||
            differ(&a->models[i].settings[BD_KEY_PATH], &b->models[i].settings[BD_KEY_PATH]))
            return false;
    return !bd_config_differs(a, b, BD_KEY_MODELS) && !bd_config_differs(a, b, BD_KEY_MODEL_CONTROL) &&
           !bd_config_differs(a, b, BD_KEY_STARTUP_MODEL) &&
           !bd_config_differs(a, b, BD_KEY_MAX_MODEL_MEMORY) &&
           !bd_config_differs(a, b, BD_KEY_MODEL_IDLE_TIMEOUT);
}

bool bd_config_needs_restart(const bd_config *running, const bd_config *fresh, char *keys, size_t size)
{
    *keys = '\0';
    for (bd_key key = 0; key < BD_KEY_COUNT; key++) {
        size_t used = strlen(keys);
        if (bd_keys[key].needs_restart && bd_config_differs(running, fresh, key))
            snprintf(keys + used, size - used, "%s%s", used ? ", " : "", bd_keys[key].name);
    }
    size_t used = strlen(keys);
    if (bd_config_allows_tf32(running) != bd_config_allows_tf32(fresh))
        snprintf(keys + used, size - used, "%sprecision on a GPU", used ? ", " : "");
    return *keys;
}

uint64_t bd_config_model_stamp(const bd_config *config, const char *model)
{
    const uint64_t odd = 0x9e3779b97f4a7c15;
    uint64_t stamp = 0;
    for (bd_key key = 0; key < BD_KEY_COUNT; key++) {
        if (key == BD_KEY_PATH || !bd_key_belongs_in(&bd_keys[key], BD_SECTION_MODEL))
            continue;
        /* Even a default, once it is spelled out, wins over config.pbtxt. */
        stamp =
            (stamp + 2 * bd_config_model_number(config, model, key) + bd_config_gives(config, model, key)) *
            odd;
        for (const char *text = bd_config_model_text(config, model, key); text && *text; text++)
            stamp = (stamp + (unsigned char)*text) * odd;
    }
    return stamp;
}
