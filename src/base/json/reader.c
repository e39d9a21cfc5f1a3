#include "base/json/reader.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <utf8proc.h>

#include "base/util.h"

bd_json bd_json_open(char *text, size_t size, bd_error *err)
{
    bd_json json = {.start = text, .at = text, .end = text + size, .err = err};
    if (size >= 2 && (memcmp(text, "\xff\xfe", 2) == 0 || memcmp(text, "\xfe\xff", 2) == 0))
        bd_json_fail(&json, BD_INVALID, "the JSON is in UTF-16; save it as UTF-8");
    bd_json_take(&json, "\xef\xbb\xbf");
    return json;
}

bd_status bd_json_close(bd_json *json)
{
    bd_json_peek(json);
    if (json->at != json->end)
        bd_json_expected(json, "the end of the JSON");
    return json->status;
}

void bd_json_fail(bd_json *json, bd_status status, const char *format, ...)
{
    if (json->status == BD_OK) {
        va_list args;
        va_start(args, format);
        vsnprintf(json->err->message, sizeof json->err->message, format, args);
        va_end(args);
        json->status = json->err->status = status;
    }
    json->at = json->end;
}

void bd_json_expected(bd_json *json, const char *what)
{
    bd_json_peek(json);
    size_t place = (size_t)(json->at - json->start), left = (size_t)(json->end - json->at);
    if (left == 0) {
        bd_json_fail(json, BD_INVALID, "expected %s, but the JSON ends after %zu bytes", what, place);
        return;
    }
    char found[40] = {0}, shown[4 * sizeof found] = "\\x00";
    for (size_t i = 0; i < BD_MIN(left, sizeof found - 1) && !(i && strchr(",]}\r\n", json->at[i])); i++)
        found[i] = json->at[i];
    if (found[0])
        bd_printable(found, shown, sizeof shown);
    bd_json_fail(json, BD_INVALID, "expected %s, but found %s at byte %zu of the JSON", what, shown, place);
}

bool bd_json_take(bd_json *json, const char *word)
{
    if (bd_json_peek(json) != word[0])
        return false;
    size_t size = strlen(word);
    if ((size_t)(json->end - json->at) < size || memcmp(json->at, word, size) != 0)
        return false;
    json->at += size;
    return true;
}

void bd_json_enter(bd_json *json, char bracket, const char *what)
{
    if (bd_json_peek(json) != bracket)
        bd_json_expected(json, what);
    else if (++json->depth > BD_JSON_MAX_DEPTH)
        bd_json_fail(json, BD_INVALID, "the JSON is nested more than %d levels deep", BD_JSON_MAX_DEPTH);
    else
        json->at++;
    json->is_first = true;
}

/* The value of the \uXXXX at `at`, or -1. */
static int32_t read_code_unit(const char *at, const char *end)
{
    if (end - at < 6 || at[0] != '\\' || at[1] != 'u')
        return -1;
    int32_t unit = 0;
    for (int i = 2; i < 6; i++) {
        int digit = (unsigned char)at[i];
        if (!isxdigit(digit))
            return -1;
        unit = unit * 16 + (isdigit(digit) ? digit - '0' : tolower(digit) - 'a' + 10);
    }
    return unit;
}

/* Reads the escape at the cursor and returns its code point, or -1 without moving. */
static int32_t read_escape(bd_json *json)
{
    static const char names[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *name = json->end - json->at > 1 ? memchr(names, json->at[1], sizeof names - 1) : NULL;
    if (name) {
        json->at += 2;
        return meanings[name - names];
    }
    int32_t high = read_code_unit(json->at, json->end);
    if (high < 0xd800 || high > 0xdfff) {
        json->at += high < 0 ? 0 : 6;
        return high;
    }
    int32_t low = read_code_unit(json->at + 6, json->end);
    if (high > 0xdbff || low < 0xdc00 || low > 0xdfff)
        return -1;
    json->at += 12;
    return 0x10000 + (high - 0xd800) * 0x400 + (low - 0xdc00);
}

/* Reads one character of a string into `out` and returns its length, or fails and returns 0. */
static size_t read_character(bd_json *json, char out[4])
{
    size_t place = (size_t)(json->at - json->start);
    if (*json->at == '\\') {
        int32_t code = read_escape(json);
        if (code >= 0)
            return (size_t)utf8proc_encode_char(code, (uint8_t *)out);
        bd_json_expected(json, "a valid escape or surrogate pair");
        return 0;
    }
    size_t length = bd_utf8_length(json->at, (size_t)(json->end - json->at));
    if (length == 0 || (unsigned char)*json->at < ' ') {
        bd_json_fail(json, BD_INVALID, "a string has %s at byte %zu of the JSON",
                     length ? "an unescaped control character" : "invalid UTF-8", place);
        return 0;
    }
    memcpy(out, json->at, length);
    json->at += length;
    return length;
}

/* Past the ASCII that stands for itself. It looks at eight bytes at a time, of which only the lowest that is
 * marked is sure to be right. */
static char *skip_plain(char *at, const char *end)
{
    const uint64_t ones = UINT64_MAX / 0xff;
    for (uint64_t word; end - at >= (ptrdiff_t)sizeof word; at += sizeof word) {
        memcpy(&word, at, sizeof word);
        uint64_t marks =
            word | (word - ' ' * ones) | ((word ^ '"' * ones) - ones) | ((word ^ '\\' * ones) - ones);
        if (marks & 0x80 * ones)
            return at + __builtin_ctzll(marks & 0x80 * ones) / 8;
    }
    return at;
}

static nd_string read_string(bd_json *json, const char *what, bool unescape)
{
    if (bd_json_peek(json) != '"') {
        bd_json_expected(json, what);
        return (nd_string){"", 0};
    }
    char *first = json->at + 1, *out = skip_plain(first, json->end);
    for (json->at = out; json->at < json->end && *json->at != '"';) {
        char character[4];
        size_t length = read_character(json, character);
        if (unescape)
            memcpy(out, character, length);
        out += length;
    }
    if (json->at == json->end) {
        bd_json_expected(json, "the end of a string");
        return (nd_string){"", 0};
    }
    json->at++;
    return (nd_string){first, (size_t)(out - first)};
}

nd_string bd_json_string(bd_json *json, const char *what)
{
    return read_string(json, what, true);
}

static nd_string read_key(bd_json *json, bool unescape)
{
    nd_string key = read_string(json, "a key in double quotes", unescape);
    if (bd_json_peek(json) == ':')
        json->at++;
    else
        bd_json_expected(json, "':'");
    return key;
}

nd_string bd_json_any_key(bd_json *json)
{
    return read_key(json, true);
}

int bd_json_key(bd_json *json, const char *const *keys, unsigned *seen)
{
    json->key = read_key(json, true);
    for (int i = 0; keys[i]; i++) {
        if (keys[i][0] != json->key.bytes[0] || !bd_string_is(json->key, keys[i]))
            continue;
        if (*seen & 1U << i)
            bd_json_fail(json, BD_INVALID, "\"%s\" is given twice", keys[i]);
        *seen |= 1U << i;
        return i;
    }
    return -1;
}

bool bd_json_bool(bd_json *json, const char *what)
{
    if (bd_json_take(json, "true"))
        return true;
    if (!bd_json_take(json, "false"))
        bd_json_expected(json, what);
    return false;
}

static bool skip_word(bd_json *json)
{
    static const char *const words[] = {"true", "false", "null", "NaN", "Infinity", "-Infinity"};
    for (size_t i = 0; i < BD_COUNT(words); i++)
        if (bd_json_take(json, words[i]))
            return true;
    return false;
}

static void skip_plain_numbers(bd_json *json)
{
    float unused[64];
    while (bd_json_f32_run(json, unused, BD_COUNT(unused)) == BD_COUNT(unused))
        continue;
}

void bd_json_skip(bd_json *json)
{
    char first = bd_json_peek(json);
    if (first == '{' || first == '[') {
        bd_json_enter(json, first, "a value");
        while (bd_json_next(json, first == '{' ? '}' : ']')) {
            if (first == '{')
                read_key(json, false);
            else
                skip_plain_numbers(json);
            bd_json_skip(json);
        }
    } else if (first == '"') {
        read_string(json, "a value", false);
    } else if (!bd_json_skip_number(json) && !skip_word(json)) {
        bd_json_expected(json, "a value");
    }
}
