/* src/base/float_text.h: exact, locale-free conversion between floats and decimal text. */
#pragma once

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
    BD_FLOAT_TEXT_SIZE = 32
};

/* Read the number that starts [text, end), rounded to the nearest value, and return where it ends.
 * NULL if there is none or it is too large for the type; one too small becomes zero. They accept
 * more than JSON does ("nan", "01", ".5"). */
const char *bd_parse_f32(const char *text, const char *end, float *out);
const char *bd_parse_f64(const char *text, const char *end, double *out);

/* Write the fewest digits that read back exactly, with no terminator, and return their length. */
size_t bd_format_f32(float value, char out[BD_FLOAT_TEXT_SIZE]);
size_t bd_format_f64(double value, char out[BD_FLOAT_TEXT_SIZE]);

#ifdef __cplusplus
}
#endif
