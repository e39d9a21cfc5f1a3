/* src/base/json/floats.h: what the readers of floats share. Private to this folder. */
#pragma once

#include "base/json/reader.h"

enum {
    BD_FLOAT_PLACES = 16,                  /* of a fraction, that are used */
    BD_FLOAT_WINDOW = 2 * BD_FLOAT_PLACES, /* and that are checked */

    /* In the last 29 bits of a double, which a float drops. */
    BD_TIE = 1 << 28,
    BD_TIE_MARGIN = 1 << 17,
};

/* A mask for the values of the first n digits starts at BD_FLOAT_WINDOW - n. */
extern const int8_t bd_digit_masks[BD_FLOAT_WINDOW + BD_FLOAT_PLACES];

/* Reads up to `most` floats that have one digit before their point and a comma behind them, moves *at past
 * them, and returns how many. It may leave any number unread, and write all of out[0..most). It looks at four
 * bytes before *at, and at BD_FLOAT_WINDOW from `last` on. */
size_t bd_json_wide_run(const char **at, const char *last, float *out, size_t most);

/* As bd_json_f32, for a number that stands at the cursor. It leaves a few good ones unread too. */
bool bd_json_plain_f32(bd_json *json, float *out);
