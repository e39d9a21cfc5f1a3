/* src/text/unicode.h: characters and their properties, as Hugging Face's `tokenizers` sees them.
 *
 * Its categories and decompositions are from older versions of Unicode than utf8proc's, and its lower case is
 * from a newer one. A model knows the ids that `tokenizers` gives, so these correct utf8proc wherever an id
 * could differ. tests/e2e/text/test_tokenizer.py compares each code point. */
#pragma once

#include <utf8proc.h>

#include "base/text.h"

enum {
    BD_REPLACEMENT_CHARACTER = 0xfffd,
    BD_LONGEST_DECOMPOSITION = 4,
};

/* A byte that is not UTF-8 reads as U+FFFD. */
typedef struct bd_character {
    int32_t code;
    size_t size; /* 0 if the text is empty */
} bd_character;

bd_character bd_first_character(nd_string text);
bd_character bd_last_character(nd_string text);

static inline nd_string bd_text_after(nd_string text, size_t size)
{
    return (nd_string){text.bytes + size, text.size - size};
}

bool bd_is_space(int32_t code);
bool bd_is_word_character(int32_t code); /* as \w in a regular expression */

typedef struct bd_code_range {
    int32_t first, last;
} bd_code_range;

/* The ranges are in ascending order. */
bool bd_is_among(int32_t code, const bd_code_range *ranges, size_t count);

/* Exact for punctuation, nonspacing marks and control and format characters. */
utf8proc_category_t bd_category(int32_t code);

/* Categories of one kind are neighbours in utf8proc's list. */
#define bd_category_is(category, first, last) ((unsigned)((category) - (first)) <= (last) - (first))

int bd_combining_class(int32_t code);

/* Its NFD. Returns the number of parts. */
size_t bd_decompose(int32_t code, int32_t parts[BD_LONGEST_DECOMPOSITION]);

int32_t bd_to_lower(int32_t code);
