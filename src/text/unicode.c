#include "text/unicode.h"

#include "base/util.h"
#include "text/properties.h"

enum {
    REPLACEMENT = 0xfffd,
    DOTTED_CAPITAL_I = 0x130,
    DOT_ABOVE = 0x307,
};

/* Categories of one kind are neighbours in utf8proc's list. */
static bool has_category(int32_t code, utf8proc_category_t first, utf8proc_category_t last)
{
    utf8proc_category_t category = utf8proc_category(code);
    return category >= first && category <= last;
}

bd_character bd_first_character(nd_string text)
{
    if (text.size == 0)
        return (bd_character){0};
    if ((signed char)text.bytes[0] >= 0)
        return (bd_character){text.bytes[0], 1};
    int32_t code;
    utf8proc_ssize_t size = utf8proc_iterate((const uint8_t *)text.bytes, (utf8proc_ssize_t)text.size, &code);
    return size > 0 ? (bd_character){code, (size_t)size} : (bd_character){REPLACEMENT, 1};
}

bd_character bd_last_character(nd_string text)
{
    for (size_t size = BD_MIN(text.size, 4); size > 0; size--) {
        bd_character last = bd_first_character(bd_text_after(text, text.size - size));
        if (last.size == size)
            return last;
    }
    return (bd_character){0};
}

bool bd_is_space(int32_t code)
{
    return (code >= '\t' && code <= '\r') || code == 0x85 ||
           has_category(code, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool bd_is_punctuation(int32_t code)
{
    if (code < 0x80) /* ASCII's symbols count too */
        return has_category(code, UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_SO);
    utf8proc_category_t category = bd_category(code);
    return category >= UTF8PROC_CATEGORY_PC && category <= UTF8PROC_CATEGORY_PO;
}

bool bd_is_word_character(int32_t code)
{
    /* The joiners, and the letters in circles and squares. */
    static const bd_code_range others[] = {
        {0x200c, 0x200d}, {0x24b6, 0x24e9}, {0x1f130, 0x1f149}, {0x1f150, 0x1f169}, {0x1f170, 0x1f189}};
    return has_category(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_NL) ||
           utf8proc_category(code) == UTF8PROC_CATEGORY_PC || bd_is_among(code, others, BD_COUNT(others));
}

/* Hugging Face's ranges, which leave out U+2B820 to U+2B91F. */
static bool is_chinese(int32_t code)
{
    static const bd_code_range ranges[] = {{0x3400, 0x4dbf},   {0x4e00, 0x9fff},   {0xf900, 0xfaff},
                                           {0x20000, 0x2a6df}, {0x2a700, 0x2b81f}, {0x2b920, 0x2ceaf},
                                           {0x2f800, 0x2fa1f}};
    return bd_is_among(code, ranges, BD_COUNT(ranges));
}

static bool is_unclean(int32_t code)
{
    if (code == '\t' || code == '\n' || code == '\r')
        return false;
    utf8proc_category_t category = bd_category(code);
    return category == UTF8PROC_CATEGORY_CC || category == UTF8PROC_CATEGORY_CF ||
           category == UTF8PROC_CATEGORY_CO || code == REPLACEMENT;
}

/* Each of these returns the end of what it wrote. */

static char *put(char *out, int32_t code)
{
    return out + utf8proc_encode_char(code, (uint8_t *)out);
}

static char *put_cased(const bd_normalizer *normalizer, char *out, int32_t code)
{
    if (!normalizer->form.lowers)
        return put(out, code);
    return code == DOTTED_CAPITAL_I ? put(put(out, 'i'), DOT_ABOVE) : put(out, bd_to_lower(code));
}

static char *put_marks(bd_normalizer *normalizer, char *out)
{
    for (size_t i = 0; i < normalizer->mark_count; i++)
        out = put(out, normalizer->marks[i]);
    normalizer->mark_count = 0;
    return out;
}

/* Keeps the marks in canonical order. */
static void hold_mark(bd_normalizer *normalizer, int32_t code, int combining_class)
{
    int32_t *place = &normalizer->marks[normalizer->mark_count++];
    for (; place > normalizer->marks && bd_combining_class(place[-1]) > combining_class; place--)
        place[0] = place[-1];
    *place = code;
}

/* NFD without the nonspacing marks. */
static char *put_stripped(bd_normalizer *normalizer, char *out, int32_t code)
{
    int32_t parts[BD_LONGEST_DECOMPOSITION];
    for (size_t i = 0, count = bd_decompose(code, parts); i < count; i++) {
        int combining_class = bd_combining_class(parts[i]);
        if (!combining_class || normalizer->mark_count == BD_SORTED_MARKS)
            out = put_marks(normalizer, out);
        if (bd_category(parts[i]) == UTF8PROC_CATEGORY_MN)
            continue;
        if (combining_class)
            hold_mark(normalizer, parts[i], combining_class);
        else
            out = put_cased(normalizer, out, parts[i]);
    }
    return out;
}

static char *put_normalized(bd_normalizer *normalizer, char *out, int32_t code)
{
    const bd_normal_form *form = &normalizer->form;
    if (form->cleans && is_unclean(code))
        return out;
    if (form->cleans && bd_is_space(code))
        code = ' ';
    bool is_isolated = form->isolates_chinese && is_chinese(code);
    if (is_isolated)
        out = put(put_marks(normalizer, out), ' ');
    out = form->strips_accents ? put_stripped(normalizer, out, code) : put_cased(normalizer, out, code);
    return is_isolated ? put(out, ' ') : out;
}

size_t bd_normalize(bd_normalizer *normalizer, char *out, size_t room)
{
    char *at = out;
    while (normalizer->rest.size && (size_t)(at - out) + BD_NORMALIZER_SLACK <= room) {
        bd_character next = bd_first_character(normalizer->rest);
        normalizer->rest = bd_text_after(normalizer->rest, next.size);
        at = put_normalized(normalizer, at, next.code);
    }
    if (normalizer->rest.size == 0)
        at = put_marks(normalizer, at);
    return (size_t)(at - out);
}
