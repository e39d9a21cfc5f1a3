/* src/text/unicode.h: characters and their properties, as Hugging Face's `tokenizers` sees them.
 *
 * Its punctuation, marks and decompositions are from older versions of Unicode than utf8proc's, and its lower
 * case and regular expressions from newer ones. A model knows the ids that `tokenizers` gives, so these
 * correct utf8proc wherever an id could differ. tests/e2e/text compares each code point. */
#pragma once

#include <utf8proc.h>

#include "base/text.h"

enum {
    BD_REPLACEMENT_CHARACTER = 0xfffd,
    BD_LONGEST_DECOMPOSITION = 18,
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

/* The nearest place at or before `at` where a character of valid UTF-8 begins; text[at] must exist. */
static inline size_t bd_character_start(const char *text, size_t at)
{
    while (at && (text[at] & 0xc0) == 0x80)
        at--;
    return at;
}

/* The printable character that stands for a byte in a byte-level vocabulary, and the reverse, or -1. */
int32_t bd_byte_to_character(uint8_t byte);
int bd_character_to_byte(int32_t code);

bool bd_is_space(int32_t code);
bool bd_is_word_character(int32_t code); /* as \w in a regular expression */
bool bd_is_numeric(int32_t code);
bool bd_is_mark(int32_t code); /* as StripAccents sees it */

typedef struct bd_code_range {
    int32_t first, last;
} bd_code_range;

/* The ranges are in ascending order. */
bool bd_is_among(int32_t code, const bd_code_range *ranges, size_t count);

/* What Unicode 15 and 16 added, which utf8proc and PCRE2 may lack. It ends with zeros. */
typedef struct bd_recent_range {
    int32_t first, last;
    char category[3];
} bd_recent_range;
extern const bd_recent_range bd_recent_characters[];

/* The name of its category in Unicode 16, such as "Lu". */
const char *bd_recent_category(int32_t code);

/* Exact for punctuation, nonspacing marks and control and format characters. */
utf8proc_category_t bd_category(int32_t code);

/* Categories of one kind are neighbours in utf8proc's list. */
#define bd_category_is(category, first, last) ((unsigned)((category) - (first)) <= (last) - (first))

int bd_combining_class(int32_t code);

/* Its NFD or NFKD. Returns the number of parts. */
size_t bd_decompose(int32_t code, bool is_compatible, int32_t parts[BD_LONGEST_DECOMPOSITION]);

/* What NFC makes of the two, or 0. */
int32_t bd_compose(int32_t first, int32_t second);

int32_t bd_to_lower(int32_t code);
