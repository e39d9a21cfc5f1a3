#include "base/json/tree.h"

#include <math.h>

/* Ends a string that was just read, in the place of its closing quote or before. */
static const char *terminate(bd_json *json, nd_string text)
{
    if (json->status != BD_OK)
        return "";
    json->tree_has_zero |= memchr(text.bytes, 0, text.size) != NULL;
    ((char *)text.bytes)[text.size] = '\0';
    return text.bytes;
}

const char *bd_json_tree_key(bd_json *json)
{
    return terminate(json, bd_json_any_key(json));
}

void bd_json_tree_add(bd_json *json, cJSON *parent, const char *key, cJSON *item)
{
    if (key ? cJSON_AddItemToObject(parent, key, item) : cJSON_AddItemToArray(parent, item))
        return;
    cJSON_Delete(item);
    bd_json_fail(json, BD_NO_MEMORY, "out of memory");
}

static cJSON *read_scalar(bd_json *json)
{
    if (bd_json_peek(json) == '"')
        return cJSON_CreateString(terminate(json, bd_json_string(json, "a string")));
    if (bd_json_take(json, "null"))
        return cJSON_CreateNull();
    if (bd_json_peek(json) == 't' || bd_json_peek(json) == 'f')
        return cJSON_CreateBool(bd_json_bool(json, "a value"));
    double number = INFINITY;
    if (!bd_json_f64(json, &number) && !bd_json_skip_number(json)) {
        json->tree_has_nan = true;
        bd_json_skip(json);
    }
    return cJSON_CreateNumber(number);
}

/* NOLINTNEXTLINE(misc-no-recursion): BD_JSON_MAX_DEPTH bounds it */
cJSON *bd_json_tree(bd_json *json)
{
    char first = bd_json_peek(json);
    bool is_object = first == '{', is_list = first == '[';
    cJSON *value = is_object ? cJSON_CreateObject() : is_list ? cJSON_CreateArray() : read_scalar(json);
    if (!value)
        bd_json_fail(json, BD_NO_MEMORY, "out of memory");
    if (!is_object && !is_list)
        return value;
    for (bd_json_enter(json, first, "a value"); bd_json_next(json, is_object ? '}' : ']');) {
        const char *key = is_object ? bd_json_tree_key(json) : NULL;
        bd_json_tree_add(json, value, key, bd_json_tree(json));
    }
    return value;
}

const cJSON *bd_json_member(const cJSON *object, const char *key)
{
    const cJSON *found = NULL;
    BD_JSON_EACH (item, object)
        if (item->string && strcmp(item->string, key) == 0)
            found = item;
    return cJSON_IsNull(found) ? NULL : found;
}

const char *bd_json_text(const cJSON *object, const char *key)
{
    const char *text = cJSON_GetStringValue(bd_json_member(object, key));
    return text ? text : "";
}
