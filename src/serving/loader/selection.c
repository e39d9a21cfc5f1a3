#include "serving/loader/selection.h"

#include <string.h>

#include "config/keys.h"

static bd_status check_startup_model(const bd_catalog *catalog, const bd_config *config, const char *name,
                                     bd_error *err)
{
    if (!bd_selection_is_explicit(config) && !bd_selection_is_on_demand(config))
        return bd_fail(err, BD_INVALID, "startup_model needs model_control = explicit or on_demand");
    if (strcmp(name, "*") != 0 && !bd_catalog_find(catalog, name))
        return bd_fail(err, BD_NOT_FOUND, "there is no model \"%s\" to load at the start", name);
    return BD_OK;
}

bd_status bd_selection_scan(bd_catalog *catalog, const bd_config *config, bd_error *err)
{
    static const bd_key limits[] = {BD_KEY_MAX_MODEL_MEMORY, BD_KEY_MODEL_IDLE_TIMEOUT};
    for (size_t i = 0; i < BD_COUNT(limits) && !bd_selection_is_on_demand(config); i++) {
        if (bd_config_number(config, limits[i])) {
            bd_error_set(err, BD_INVALID, "%s needs model_control = on_demand", bd_keys[limits[i]].name);
            return bd_config_locate(config, config->settings, limits[i], 0, err);
        }
    }
    BD_TRY(bd_catalog_scan(catalog, config, err));
    const bd_text_list *names = &config->settings[BD_KEY_STARTUP_MODEL].texts;
    for (size_t i = 0; i < names->count; i++)
        if (check_startup_model(catalog, config, names->items[i], err) != BD_OK)
            return bd_config_locate(config, config->settings, BD_KEY_STARTUP_MODEL, i, err);
    return BD_OK;
}

static bool is_startup_model(const bd_config *config, const char *name)
{
    const bd_text_list *names = &config->settings[BD_KEY_STARTUP_MODEL].texts;
    return bd_text_list_has(names, "*") || bd_text_list_has(names, name);
}

bool bd_selection_defers(const bd_config *config, const char *name)
{
    return bd_selection_is_on_demand(config) && !is_startup_model(config, name);
}

bool bd_selection_includes(const bd_config *config, const char *name)
{
    return !bd_selection_is_explicit(config) || is_startup_model(config, name);
}

/* The path is `root` itself, or root/NAME or root/NAME.onnx. */
static bool lies_at(const char *name, const char *path, const char *root)
{
    size_t size = strlen(root), name_size = strlen(name);
    while (size && root[size - 1] == '/')
        size--;
    if (strncmp(path, root, size) != 0)
        return false;
    const char *rest = path + size;
    if (*rest != '/')
        return !*rest;
    rest += strspn(rest, "/");
    return strncmp(rest, name, name_size) == 0 &&
           (!rest[name_size] || strcasecmp(rest + name_size, ".onnx") == 0);
}

bool bd_selection_reaches(const bd_config *config, const char *name, const char *path)
{
    const bd_text_list *roots = &config->settings[BD_KEY_MODELS].texts;
    for (size_t i = 0; i < roots->count && !bd_hf_is_address(path); i++)
        if (lies_at(name, path, roots->items[i]))
            return true;
    return false;
}
