/* src/base/json/tree.h: reads a small document into a cJSON tree. cJSON's own parser lets trailing junk pass,
 * cannot say what is wrong, and refuses Python's NaN and Infinity. */
#pragma once

#include <cJSON.h>

#include "base/json/reader.h"
#include "base/util.h"

/* Reads one value, which the caller deletes even if the reader has failed. A string ends at a U+0000 in it,
 * which sets json->tree_has_zero. NaN and both infinities read as infinity, and set json->tree_has_nan. */
cJSON *bd_json_tree(bd_json *json);

/* Reads a key and its colon, and ends the key with a zero byte. */
const char *bd_json_tree_key(bd_json *json);

/* Takes `item`. It goes under `key` in an object, or with a NULL key at the end of an array. */
void bd_json_tree_add(bd_json *json, cJSON *parent, const char *key, cJSON *item);

/* The rest accept a NULL parent. */

static inline cJSON *bd_json_first(const cJSON *parent)
{
    return parent ? parent->child : NULL;
}

/* NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is declared */
#define BD_JSON_EACH(item, parent) for (cJSON *item = bd_json_first(parent); item; item = item->next)

/* The last value of the key, as in Python. NULL if that is missing or null. */
const cJSON *bd_json_member(const cJSON *object, const char *key);

/* "" unless the member is a string. */
const char *bd_json_text(const cJSON *object, const char *key);

static inline bool bd_json_flag(const cJSON *object, const char *key, bool otherwise)
{
    const cJSON *item = bd_json_member(object, key);
    return cJSON_IsBool(item) ? cJSON_IsTrue(item) : otherwise;
}

/* `name` is for the error. */
static inline bd_status bd_json_whole(const cJSON *item, const char *name, int32_t *out, bd_error *err)
{
    if (!cJSON_IsNumber(item) || item->valueint < 0 || item->valueint != item->valuedouble)
        return bd_fail(err, BD_INVALID, "expected a whole number for \"%s\"", name);
    *out = item->valueint;
    return BD_OK;
}

BD_DEFINE_CLEANUP(cJSON, cJSON_Delete)
