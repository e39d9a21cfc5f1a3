/* src/text/unicode.h: BERT's classes of characters, and its normalizer. */
#pragma once

#include <stdbool.h>

#include "core/array/dtype.h"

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
bool bd_is_punctuation(int32_t code);
bool bd_is_word_character(int32_t code); /* as \w in a regular expression */

typedef struct bd_normal_form {
    bool cleans, isolates_chinese, strips_accents, lowers;
} bd_normal_form;

enum {
    /* Longer runs of spacing marks are sorted piecewise, which keeps the time linear. By then the word is
     * too long for BERT to know. */
    BD_SORTED_MARKS = 128,
    BD_NORMALIZER_SLACK = 4 * BD_SORTED_MARKS + 64, /* bounds what one character makes it write */
};

/* Begins as {.form = ..., .rest = text}. */
typedef struct bd_normalizer {
    bd_normal_form form;
    nd_string rest;
    int32_t marks[BD_SORTED_MARKS]; /* held back, as the next may belong before them */
    size_t mark_count;
} bd_normalizer;

/* Writes whole characters until the text ends or less than BD_NORMALIZER_SLACK of `room` is left, and
 * returns their size. All is written once normalizer->rest is empty. */
size_t bd_normalize(bd_normalizer *normalizer, char *out, size_t room);
