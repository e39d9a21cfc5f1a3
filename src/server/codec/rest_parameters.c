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

void bd_rest_read_sequence_id(bd_json *json, bd_sequence_tag *tag)
{
    const char *what = "a string or a whole number that is not negative for \"sequence_id\"";
    char first = bd_json_peek(json);
    bool is_negative;
    if (first == '"')
        bd_sequence_tag_set_text(tag, bd_json_string(json, what));
    else if (first == '-' || !bd_json_integer(json, &is_negative, &tag->number))
        bd_json_expected(json, what);
}

void bd_rest_find_sequence(const bd_bytes *body, size_t json_size, bd_sequence_tag *tag)
{
    size_t size = BD_MIN(json_size, body->size);
    if (!size)
        return;
    bd_error ignored;
    bd_json json = bd_json_open(body->data, size, &ignored);
    if (!enter_member(&json, "\"parameters\""))
        return;
    bd_json start = json;
    tag->is_start = enter_member(&start, "\"sequence_start\"") && bd_json_take(&start, "true");
    if (!enter_member(&json, "\"sequence_id\""))
        return;

    char copy[BD_LONGEST_SEQUENCE_ID * sizeof "\\u0000"]; /* since reading a string changes it */
    bd_json_peek(&json);
    size = BD_MIN(sizeof copy, (size_t)(json.end - json.at));
    bd_json value = bd_json_open(memcpy(copy, json.at, size), size, &ignored);
    bd_rest_read_sequence_id(&value, tag);
}
