/* src/text/properties.h: the properties of code points, as Hugging Face's `tokenizers` sees them.
 *
 * Its categories and decompositions are from older versions of Unicode than utf8proc's, and its lower case is
 * from a newer one. A model knows the ids that `tokenizers` gives, so these correct utf8proc wherever an id
 * could differ. tests/e2e/text/test_tokenizer.py compares each code point. */
#pragma once

#include <stdbool.h>
#include <utf8proc.h>

enum {
    BD_LONGEST_DECOMPOSITION = 4
};

typedef struct bd_code_range {
    int32_t first, last;
} bd_code_range;

/* The ranges are in ascending order. */
bool bd_is_among(int32_t code, const bd_code_range *ranges, size_t count);

/* Exact for punctuation, nonspacing marks and control and format characters. */
utf8proc_category_t bd_category(int32_t code);

int bd_combining_class(int32_t code);

/* Its NFD. Returns the number of parts. */
size_t bd_decompose(int32_t code, int32_t parts[BD_LONGEST_DECOMPOSITION]);

int32_t bd_to_lower(int32_t code);
