#include "server/codec/rest_shared.h"

#include "server/codec/rest.h"

enum {
    LONGEST_REGISTRATION = 64 << 10
};

void bd_rest_read_shared_parameter(bd_json *json, bd_shared_place *place)
{
    if (!bd_has_prefix(json->key, BD_SHARED_PREFIX)) {
        bd_json_skip(json);
        return;
    }
    if (bd_json_take(json, "null"))
        return;
    place->is_given = true;
    if (bd_string_is(json->key, BD_SHARED_REGION)) {
        place->region = bd_json_string(json, "a string for \"" BD_SHARED_REGION "\"");
    } else if (bd_string_is(json->key, BD_SHARED_OFFSET)) {
        place->offset = bd_rest_read_count(json, "a number of bytes for \"" BD_SHARED_OFFSET "\"");
    } else if (bd_string_is(json->key, BD_SHARED_SIZE)) {
        place->size = bd_rest_read_count(json, "a number of bytes for \"" BD_SHARED_SIZE "\"");
        place->has_size = true;
    } else {
        BD_JSON_TRY(json, bd_shared_refuse_key(json->key, json->err));
    }
}

/* Adds up whatever looks like a size. An escaped ASCII letter could hide one. */
bool bd_rest_shares_much(nd_string json)
{
    static const char key[] = "\"" BD_SHARED_SIZE "\"";
    if (json.size == 0)
        return false;
    if (memmem(json.bytes, json.size, "\\u00", strlen("\\u00")))
        return true;
    uint64_t left = BD_SHARED_LIGHT_SIZE, size;
    char *at = (char *)json.bytes, *end = at + json.size;
    while ((at = memmem(at, (size_t)(end - at), key, strlen(key)))) {
        at += strlen(key);
        bd_error ignored;
        bd_json value = bd_json_open(at, (size_t)(end - at), &ignored);
        if (!bd_json_take(&value, ":") || !bd_json_integer(&value, &(bool){false}, &size))
            continue;
        if (size > left)
            return true;
        left -= size;
    }
    return false;
}

bd_status bd_rest_read_region(nd_string body, bd_region_info *info, bd_error *err)
{
    enum {
        KEY,
        OFFSET,
        BYTE_SIZE
    };
    static const char *const keys[] = {"key", "offset", "byte_size", NULL};
    if (body.size > LONGEST_REGISTRATION)
        return bd_fail(err, BD_TOO_LARGE, "a control message may have %d bytes", LONGEST_REGISTRATION);
    if (body.size == 0)
        body = bd_string("{}"); /* it has no string to overwrite */
    bd_json json = bd_json_open((char *)body.bytes, body.size, err);
    unsigned seen = 0;
    bd_json_enter(&json, '{', "an object with \"key\" and \"byte_size\"");
    while (bd_json_next(&json, '}')) {
        int key = bd_json_key(&json, keys, &seen);
        if (key == KEY)
            info->key = bd_json_string(&json, "a string for \"key\"");
        else if (key == BYTE_SIZE)
            info->size = bd_rest_read_count(&json, "a number of bytes for \"byte_size\"");
        else if (key != OFFSET)
            bd_json_skip(&json);
        else if (!bd_json_take(&json, "null"))
            info->offset = bd_rest_read_count(&json, "a number of bytes for \"offset\"");
    }
    BD_TRY(bd_json_close(&json));
    if (!(seen & 1U << KEY) || !(seen & 1U << BYTE_SIZE))
        return bd_fail(err, BD_INVALID, "expected a \"%s\"", keys[seen & 1U << KEY ? BYTE_SIZE : KEY]);
    return BD_OK;
}
