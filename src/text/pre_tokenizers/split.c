#include "text/pre_tokenizers/split.h"

typedef struct settings {
    bd_pattern pattern;
    bd_split_behavior behavior;
    bool is_inverted; /* the delimiters are what lies between the matches */
} settings;

/* A piece consists of matches and the gaps between them. */
typedef enum part {
    NOTHING,
    GAP,
    MATCH,
} part;

static bool is_cut_between(bd_split_behavior behavior, bool was_delimiter, bool is_delimiter)
{
    switch (behavior) {
    case BD_MERGED_WITH_PREVIOUS:
        return was_delimiter || !is_delimiter;
    case BD_MERGED_WITH_NEXT:
        return !was_delimiter || is_delimiter;
    case BD_CONTIGUOUS:
        return was_delimiter != is_delimiter;
    default:
        return true;
    }
}

/* A gap may come in several calls. */
static void take(bd_stream *in, part kind, size_t end)
{
    const settings *self = in->settings;
    part *last = in->state;
    if (in->at == end)
        return;
    bool is_delimiter = (kind == MATCH) != self->is_inverted,
         was_delimiter = (*last == MATCH) != self->is_inverted;
    if (*last != NOTHING && (kind == MATCH || *last == MATCH) &&
        is_cut_between(self->behavior, was_delimiter, is_delimiter))
        bd_end_piece(in);
    *last = kind;
    if (is_delimiter && self->behavior == BD_REMOVED)
        in->at = end;
    bd_pass(in, end);
}

static void split(bd_stream *in, bool is_end)
{
    size_t start, end;
    while (bd_pattern_find(&((const settings *)in->settings)->pattern, in, is_end, &start, &end)) {
        take(in, GAP, start);
        take(in, MATCH, end);
    }
    take(in, GAP, start);
}

static void release(void *self)
{
    bd_pattern_release(&((settings *)self)->pattern);
}

static const bd_filter_type split_type = {split, sizeof(settings), sizeof(part), release};

bd_status bd_add_split(bd_builder *builder, bd_pattern delimiter, bd_split_behavior behavior)
{
    return bd_add_filter(builder, &split_type, &(settings){delimiter, behavior});
}

static bd_status read_behavior(const cJSON *json, bd_split_behavior *out, bd_error *err)
{
    static const char *const names[] = {"Removed", "Isolated", "MergedWithPrevious", "MergedWithNext",
                                        "Contiguous"};
    const char *name = bd_json_member(json, "behavior") ? bd_json_text(json, "behavior") : names[BD_ISOLATED];
    for (*out = 0; *out < BD_COUNT(names); ++*out)
        if (strcmp(name, names[*out]) == 0)
            return BD_OK;
    return bd_fail(err, BD_UNSUPPORTED, "batchd cannot follow \"behavior\": \"%s\"",
                   bd_quote(bd_string(name)).text);
}

static bd_status read_split(bd_builder *builder, const cJSON *json)
{
    settings self = {.is_inverted = bd_json_flag(json, "invert", false)};
    BD_TRY(read_behavior(json, &self.behavior, builder->err));
    BD_TRY(bd_pattern_read(bd_json_member(json, "pattern"), &self.pattern, builder->err));
    return bd_add_filter(builder, &split_type, &self);
}

/* ASCII's symbols count too. */
static bool is_punctuation(int32_t code)
{
    return code < 0x80 ? bd_category_is(utf8proc_category(code), UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_SO)
                       : bd_category_is(bd_category(code), UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_PO);
}

static bd_status read_punctuation(bd_builder *builder, const cJSON *json)
{
    bd_split_behavior behavior;
    BD_TRY(read_behavior(json, &behavior, builder->err));
    return bd_add_split(builder, (bd_pattern){.holds = is_punctuation}, behavior);
}

static bd_status read_whitespace_split(bd_builder *builder, BD_UNUSED const cJSON *json)
{
    return bd_add_split(builder, (bd_pattern){.holds = bd_is_space}, BD_REMOVED);
}

static bd_status read_whitespace(bd_builder *builder, const cJSON *json)
{
    BD_TRY(read_whitespace_split(builder, json));
    return bd_add_split(builder, (bd_pattern){.holds = bd_is_word_character}, BD_CONTIGUOUS);
}

static bd_status read_bert(bd_builder *builder, const cJSON *json)
{
    BD_TRY(read_whitespace_split(builder, json));
    return read_punctuation(builder, NULL);
}

static bd_status read_digits(bd_builder *builder, const cJSON *json)
{
    return bd_add_split(builder, (bd_pattern){.holds = bd_is_numeric},
                        bd_json_flag(json, "individual_digits", false) ? BD_ISOLATED : BD_CONTIGUOUS);
}

static bd_status read_delimiter(bd_builder *builder, const cJSON *json)
{
    nd_string delimiter;
    BD_TRY(bd_read_text(json, "delimiter", true, &delimiter, builder->err));
    return bd_add_split(builder, (bd_pattern){delimiter}, BD_REMOVED);
}

const bd_component_type bd_splitters[] = {
    {BD_PRE_TOKENIZER, "BertPreTokenizer", read_bert},
    {BD_PRE_TOKENIZER, "Split", read_split},
    {BD_PRE_TOKENIZER, "Whitespace", read_whitespace},
    {BD_PRE_TOKENIZER, "WhitespaceSplit", read_whitespace_split},
    {BD_PRE_TOKENIZER, "Punctuation", read_punctuation},
    {BD_PRE_TOKENIZER, "Digits", read_digits},
    {BD_PRE_TOKENIZER, "CharDelimiterSplit", read_delimiter},
    {0},
};
