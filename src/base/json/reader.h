/* src/base/json/reader.h: reads JSON in one pass, in place, with no tree and no allocation.
 *
 * Infer requests use it because cJSON rounds integers past 2^53, ends strings at \u0000 and allocates
 * for every value. The first error is kept and ends the text, so that every loop stops and a caller
 * checks json->status once. */
#pragma once

#include <stdint.h>

#include "base/status.h"
#include "base/text.h"

enum {
    BD_JSON_MAX_DEPTH = 64
};

typedef struct bd_json {
    char *start, *at, *end;
    int depth;
    bool is_first;                    /* nothing has been read since the last opening bracket */
    bool tree_has_zero, tree_has_nan; /* see bd_json_tree */
    nd_string key;                    /* the one read last */
    bd_status status;
    bd_error *err;
} bd_json;

/* Skips a byte order mark. Strings are unescaped where they stand, so each may be read only once. */
bd_json bd_json_open(char *text, size_t size, bd_error *err);

/* Fails unless only white space is left. Returns json->status. */
bd_status bd_json_close(bd_json *json);

void bd_json_fail(bd_json *json, bd_status status, const char *format, ...) BD_PRINTF(3, 4);

/* Makes `call`, which reports to json->err, unless the reader has failed; and fails if the call does. */
#define BD_JSON_TRY(json, call)                                                                              \
    do {                                                                                                     \
        if ((json)->status == BD_OK)                                                                         \
            (json)->status = (call);                                                                         \
        if ((json)->status != BD_OK)                                                                         \
            (json)->at = (json)->end;                                                                        \
    } while (0)

/* Fails with a message that says what stands at the cursor instead of `what`. */
void bd_json_expected(bd_json *json, const char *what);

static inline bool bd_json_is_space(char c)
{
    return c <= ' ' && (c == ' ' || c == '\n' || c == '\r' || c == '\t');
}

/* The next character that is not white space, or 0 at the end. */
static inline char bd_json_peek(bd_json *json)
{
    for (; json->at < json->end; json->at++)
        if (!bd_json_is_space(*json->at))
            return *json->at;
    return 0;
}

/* Reads `word` if it is next. */
bool bd_json_take(bd_json *json, const char *word);

/* Reads the opening '{' or '['. `what` describes the value, for the error. */
void bd_json_enter(bd_json *json, char bracket, const char *what);

/* Whether another item follows; if not, reads the closing `bracket`. */
static inline bool bd_json_next(bd_json *json, char bracket)
{
    char c = bd_json_peek(json);
    bool is_first = json->is_first;
    json->is_first = false;
    if (c == bracket) {
        json->at++;
        json->depth--;
        return false;
    }
    if (c == ',' && !is_first) {
        json->at++;
        return true;
    }
    if (!is_first)
        bd_json_expected(json, bracket == ']' ? "',' or ']'" : "',' or '}'");
    return json->status == BD_OK;
}

/* Reads a key and its colon. */
nd_string bd_json_any_key(bd_json *json);

/* The same, but returns its place in the NULL-ended `keys`, or -1 for any other key.
 * *seen has a bit for each of those met in this object: meeting one again is an error. */
int bd_json_key(bd_json *json, const char *const *keys, unsigned *seen);

/* Each reads one value, or fails and returns zeros. */
nd_string bd_json_string(bd_json *json, const char *what);
bool bd_json_bool(bd_json *json, const char *what);

/* Reads any value, checking it and leaving its text as it is. */
void bd_json_skip(bd_json *json);

/* Each reads a number. If there is none, or it does not fit, it returns false and reads nothing.
 * Floats round to the nearest. An integer is exact, and may be written as 3.0 or 3e2. */
bool bd_json_f32(bd_json *json, float *out);
bool bd_json_f64(bd_json *json, double *out);
bool bd_json_integer(bd_json *json, bool *is_negative, uint64_t *magnitude);

/* Reads up to `most` floats that each have a comma behind them, and returns how many. It gives the same
 * values as bd_json_f32 several times faster, and leaves to that whatever is not a plain decimal. */
size_t bd_json_f32_run(bd_json *json, float *out, size_t most);

/* Reads a number of any size, or returns false. */
bool bd_json_skip_number(bd_json *json);
