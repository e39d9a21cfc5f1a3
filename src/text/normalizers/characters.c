/* The normalizers that look at one character at a time. */
#include "text/normalizers/normalizers.h"

enum {
    DOTTED_CAPITAL_I = 0x130,
    DOT_ABOVE = 0x307,
};

static void map_characters(bd_stream *in, BD_UNUSED bool is_end)
{
    bd_mapping *mapping = *(bd_mapping *const *)in->settings;
    for (size_t at = in->at; at < in->size;) {
        bd_character next = bd_stream_character(in, at);
        int32_t codes[BD_LONGEST_MAPPING];
        size_t count = mapping(next.code, codes);
        if (count != 1 || *codes != next.code) {
            bd_pass(in, at);
            for (size_t i = 0; i < count; i++)
                bd_write_character(in, codes[i], bd_span_at(in, at));
            in->at += next.size;
        }
        at += next.size;
    }
    bd_pass(in, in->size);
}

bd_status bd_add_mapping(bd_builder *builder, bd_mapping *mapping)
{
    static const bd_filter_type type = {map_characters, sizeof(bd_mapping *)};
    return bd_add_filter(builder, &type, (void *)&mapping);
}

static size_t lower(int32_t code, int32_t out[BD_LONGEST_MAPPING])
{
    out[0] = code == DOTTED_CAPITAL_I ? 'i' : bd_to_lower(code);
    out[1] = DOT_ABOVE;
    return code == DOTTED_CAPITAL_I ? 2 : 1;
}

static size_t drop_marks(int32_t code, int32_t out[BD_LONGEST_MAPPING])
{
    *out = code;
    return !bd_is_mark(code);
}

static size_t drop_nonspacing_marks(int32_t code, int32_t out[BD_LONGEST_MAPPING])
{
    *out = code;
    return code < 0x80 || bd_category(code) != UTF8PROC_CATEGORY_MN;
}

static size_t clean_for_nmt(int32_t code, int32_t out[BD_LONGEST_MAPPING])
{
    static const bd_code_range dropped[] = {{1, 8},       {0xb, 0xb},   {0xe, 0x1f},
                                            {0x7f, 0x7f}, {0x8f, 0x8f}, {0x9f, 0x9f}};
    static const bd_code_range spaces[] = {{9, 0xd},         {0x1680, 0x1680}, {0x200b, 0x200f},
                                           {0x2028, 0x2029}, {0x2581, 0x2581}, {0xfeff, 0xfeff},
                                           {0xfffd, 0xfffd}};
    *out = bd_is_among(code, spaces, BD_COUNT(spaces)) ? ' ' : code;
    return !bd_is_among(code, dropped, BD_COUNT(dropped));
}

static size_t clean_for_bert(int32_t code, int32_t out[BD_LONGEST_MAPPING])
{
    *out = bd_is_space(code) ? ' ' : code;
    if ((code >= ' ' && code < 0x7f) || code == '\t' || code == '\n' || code == '\r')
        return 1;
    utf8proc_category_t category = bd_category(code);
    return category != UTF8PROC_CATEGORY_CC && category != UTF8PROC_CATEGORY_CF &&
           category != UTF8PROC_CATEGORY_CO && code != BD_REPLACEMENT_CHARACTER;
}

/* Hugging Face's ranges leave out U+2B820 to U+2B91F. */
static size_t isolate_chinese(int32_t code, int32_t out[BD_LONGEST_MAPPING])
{
    static const bd_code_range ranges[] = {{0x3400, 0x4dbf},   {0x4e00, 0x9fff},   {0xf900, 0xfaff},
                                           {0x20000, 0x2a6df}, {0x2a700, 0x2b81f}, {0x2b920, 0x2ceaf},
                                           {0x2f800, 0x2fa1f}};
    bool is_chinese = bd_is_among(code, ranges, BD_COUNT(ranges));
    out[0] = out[2] = ' ';
    out[is_chinese] = code;
    return is_chinese ? 3 : 1;
}

static bd_status read_bert(bd_builder *builder, const cJSON *json)
{
    bool lowers = bd_json_flag(json, "lowercase", true);
    if (bd_json_flag(json, "clean_text", true))
        BD_TRY(bd_add_mapping(builder, clean_for_bert));
    if (bd_json_flag(json, "handle_chinese_chars", true))
        BD_TRY(bd_add_mapping(builder, isolate_chinese));
    if (bd_json_flag(json, "strip_accents", lowers)) {
        BD_TRY(bd_add_unicode_form(builder, false, false));
        BD_TRY(bd_add_mapping(builder, drop_nonspacing_marks));
    }
    return lowers ? bd_add_mapping(builder, lower) : BD_OK;
}

static bd_status read_lowercase(bd_builder *builder, BD_UNUSED const cJSON *json)
{
    return bd_add_mapping(builder, lower);
}

static bd_status read_strip_accents(bd_builder *builder, BD_UNUSED const cJSON *json)
{
    return bd_add_mapping(builder, drop_marks);
}

static bd_status read_nmt(bd_builder *builder, BD_UNUSED const cJSON *json)
{
    return bd_add_mapping(builder, clean_for_nmt);
}

const bd_component_type bd_character_normalizers[] = {
    {BD_NORMALIZER, "BertNormalizer", read_bert},
    {BD_NORMALIZER, "Lowercase", read_lowercase},
    {BD_NORMALIZER, "StripAccents", read_strip_accents},
    {BD_NORMALIZER, "Nmt", read_nmt},
    {0},
};
