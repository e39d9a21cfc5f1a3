#include "serving/text_settings/settings_file.h"

#include <errno.h>
#include <math.h>

enum {
    LARGEST_FILE = 16 << 20
};

bd_status bd_settings_read(const char *folder, const char *name, int type, cJSON **out, bd_error *err)
{
    char path[PATH_MAX];
    if (bd_files_stat(folder, name, path, NULL) == ENOENT)
        return BD_OK;
    BD_AUTO_BYTES text = {0};
    BD_TRY(bd_files_read_text(folder, name, LARGEST_FILE, &text, err));
    bd_json json = bd_json_open(text.size ? text.data : "", text.size, err);
    if (bd_json_peek(&json) != (type == cJSON_Array ? '[' : '{'))
        bd_json_expected(&json, type == cJSON_Array ? "a list" : "an object");
    BD_AUTO(cJSON) root = bd_json_tree(&json);
    if (json.tree_has_zero)
        bd_json_fail(&json, BD_UNSUPPORTED, "a string has U+0000 in it, which batchd does not support");
    if (bd_json_close(&json) != BD_OK)
        return bd_error_prefix(err, "%s%s", path, json.status == BD_INVALID ? ": it is not valid JSON" : "");
    *out = BD_TAKE(root);
    return BD_OK;
}

static bd_status expected(const char *what, const char *key, bd_error *err)
{
    return bd_fail(err, BD_INVALID, "expected %s for \"%s\"", what, key);
}

bd_status bd_settings_flag(const cJSON *object, const char *key, bool *out, bd_error *err)
{
    const cJSON *item = bd_json_member(object, key);
    if (item && !cJSON_IsBool(item) && !cJSON_IsNumber(item))
        return expected("true or false", key, err);
    if (item)
        *out = cJSON_IsNumber(item) ? item->valuedouble != 0 : cJSON_IsTrue(item);
    return BD_OK;
}

bd_status bd_settings_string(const cJSON *object, const char *key, const char **out, bd_error *err)
{
    const cJSON *item = bd_json_member(object, key);
    if (item && !cJSON_IsString(item))
        return expected("a string", key, err);
    if (item)
        *out = item->valuestring;
    return BD_OK;
}

bd_status bd_settings_object(const cJSON *object, const char *key, const cJSON **out, bd_error *err)
{
    const cJSON *item = bd_json_member(object, key);
    if (item && !cJSON_IsObject(item))
        return expected("an object", key, err);
    if (item)
        *out = item;
    return BD_OK;
}

bd_status bd_settings_length(const cJSON *object, const char *key, size_t *out, bd_error *err)
{
    const cJSON *item = bd_json_member(object, key);
    if (!item)
        return BD_OK;
    char *rest = "";
    double length = cJSON_IsString(item) ? strtod(item->valuestring, &rest) : cJSON_GetNumberValue(item);
    if (*rest || isnan(length))
        return expected("a number", key, err);
    if (length >= 1 && length <= BD_LONGEST_LENGTH)
        *out = (size_t)length;
    return BD_OK;
}

bd_status bd_settings_refuse(const cJSON *item, bd_error *err)
{
    BD_AUTO_FREE char *value = cJSON_PrintUnformatted(item);
    if (!value)
        return bd_no_memory(err);
    return bd_fail(err, BD_UNSUPPORTED, "batchd cannot follow \"%s\": %s",
                   bd_quote(bd_string(item->string)).text, bd_quote(bd_string(value)).text);
}

bd_status bd_settings_refuse_others(const cJSON *object, const char *const *known, bd_error *err)
{
    BD_JSON_EACH (item, object)
        if (item->string && !cJSON_IsNull(item) && !bd_is_listed(item->string, known))
            return bd_settings_refuse(item, err);
    return BD_OK;
}

bd_status bd_settings_expect(const cJSON *object, const char *key, const char *const *allowed, bd_error *err)
{
    const cJSON *item = bd_json_member(object, key);
    return !item || bd_is_listed(bd_json_text(object, key), allowed) ? BD_OK : bd_settings_refuse(item, err);
}
