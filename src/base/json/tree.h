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

BD_DEFINE_CLEANUP(cJSON, cJSON_Delete)
