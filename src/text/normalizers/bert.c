#include "text/component.h"

enum {
    DOTTED_CAPITAL_I = 0x130,
    DOT_ABOVE = 0x307,
};

typedef struct settings {
    bool cleans, isolates_chinese, strips_accents, lowers;
} settings;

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
           category == UTF8PROC_CATEGORY_CO || code == BD_REPLACEMENT_CHARACTER;
}

/* Each of these returns the end of what it wrote. */

static char *put(char *out, int32_t code)
{
    return out + utf8proc_encode_char(code, (uint8_t *)out);
}

static char *put_cased(const bd_normalizer *normalizer, char *out, int32_t code)
{
    if (!((const settings *)normalizer->settings)->lowers)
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
    const settings *form = normalizer->settings;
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

static size_t normalize(bd_normalizer *normalizer, char *out, size_t room)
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

/* A file with no normalizer has this one with everything off, since the options may turn some of it on. */
static bd_status read_settings(bd_tokenizer *tokenizer, const cJSON *json,
                               const bd_tokenizer_options *options, BD_UNUSED bd_error *err)
{
    settings *form = tokenizer->settings[BD_NORMALIZER];
    bool has_one = options->pipeline != BD_PIPELINE_OF_FILE || cJSON_IsObject(json);
    form->cleans = bd_json_flag(json, "clean_text", has_one);
    form->isolates_chinese =
        bd_overridden(options->isolates_chinese, bd_json_flag(json, "handle_chinese_chars", has_one));
    form->lowers = bd_overridden(options->lowers, bd_json_flag(json, "lowercase", has_one));
    form->strips_accents =
        bd_overridden(options->strips_accents, bd_json_flag(json, "strip_accents", form->lowers));
    form->lowers |= options->lowers_first;
    return BD_OK;
}

const bd_component_type bd_bert_normalizer = {
    BD_NORMALIZER, {"BertNormalizer", "null"}, sizeof(settings), read_settings, .normalize = normalize};
