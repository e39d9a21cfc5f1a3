#include "base/clock.h"
#include "base/util.h"
#include "server/codec/rest.h"

/* Moves to the value of an object's member. Keys are compared as they are written, since reading a string
 * would change the text. */
static bool enter_member(bd_json *json, const char *quoted_key)
{
    bd_json_enter(json, '{', "an object");
    while (bd_json_next(json, '}')) {
        bool is_found = bd_json_take(json, quoted_key);
        if (!is_found)
            bd_json_skip(json);
        if (!bd_json_take(json, ":"))
            return false;
        if (is_found)
            return true;
        bd_json_skip(json);
    }
    return false;
}

uint64_t bd_rest_find_timeout(const bd_bytes *body, size_t json_size)
{
    size_t size = BD_MIN(json_size, body->size);
    if (!size || !memmem(body->data, size, "\"timeout\"", strlen("\"timeout\"")))
        return 0;
    bd_error ignored;
    bd_json json = bd_json_open(body->data, size, &ignored);
    bool is_negative;
    uint64_t timeout_us;
    bool is_given = enter_member(&json, "\"parameters\"") && enter_member(&json, "\"timeout\"") &&
                    bd_json_integer(&json, &is_negative, &timeout_us) && !is_negative;
    return is_given ? bd_ns_from_us(timeout_us) : 0;
}
