/* Replace, Prepend and Strip. */
#include "text/normalizers/normalizers.h"

typedef struct replacement {
    bd_pattern pattern;
    nd_string content;
} replacement;

/* The content has the span of the match's last character. */
static void replace(bd_stream *in, bool is_end)
{
    const replacement *self = in->settings;
    size_t start, end;
    for (; bd_pattern_find(&self->pattern, in, is_end, &start, &end); in->at = end) {
        bd_pass(in, start);
        bd_write(in, self->content, bd_span_at(in, end - 1));
    }
    bd_pass(in, start);
}

static void release_replacement(void *settings)
{
    bd_pattern_release(&((replacement *)settings)->pattern);
}

bd_status bd_add_replacement(bd_builder *builder, bd_pattern pattern, nd_string content)
{
    static const bd_filter_type type = {replace, sizeof(replacement), .release = release_replacement};
    return bd_add_filter(builder, &type, &(replacement){pattern, content});
}

static bd_status read_replace(bd_builder *builder, const cJSON *json)
{
    nd_string content;
    bd_pattern pattern;
    BD_TRY(bd_read_text(json, "content", false, &content, builder->err));
    BD_TRY(bd_pattern_read(bd_json_member(json, "pattern"), &pattern, builder->err));
    return bd_add_replacement(builder, pattern, content);
}

typedef struct prefix {
    nd_string text;
    bd_prefix_rule rule;
} prefix;

static void prepend(bd_stream *in, BD_UNUSED bool is_end)
{
    const prefix *self = in->settings;
    if (in->at == 0) {
        bool is_lacking =
            in->size < self->text.size || memcmp(in->bytes, self->text.bytes, self->text.size) != 0;
        if (self->rule == BD_PREFIX_ALL ||
            (is_lacking && (self->rule == BD_PREFIX_LACKING || bd_span_at(in, 0).start == 0)))
            bd_write(in, self->text, bd_span_at(in, 0));
    }
    bd_pass(in, in->size);
}

bd_status bd_add_prefix(bd_builder *builder, nd_string text, bd_prefix_rule rule)
{
    static const bd_filter_type type = {prepend, sizeof(prefix)};
    builder->tokenizer->needs_spans |= rule == BD_PREFIX_FIRST_LACKING;
    return bd_add_filter(builder, &type, &(prefix){text, rule});
}

static bd_status read_prepend(bd_builder *builder, const cJSON *json)
{
    nd_string text;
    BD_TRY(bd_read_text(json, "prepend", false, &text, builder->err));
    return bd_add_prefix(builder, text, BD_PREFIX_ALL);
}

typedef struct sides {
    bool left, right;
} sides;

static void strip(bd_stream *in, BD_UNUSED bool is_end)
{
    const sides *self = in->settings;
    bool *has_text = in->state;
    for (bd_character next;
         self->left && !*has_text && (next = bd_stream_character(in, in->at), bd_is_space(next.code));)
        in->at += next.size;
    *has_text |= in->at < in->size;
    nd_string kept = bd_stream_part(in, in->at, in->size);
    for (bd_character last; self->right && (last = bd_last_character(kept), bd_is_space(last.code));)
        kept.size -= last.size;
    bd_pass(in, in->at + kept.size);
}

static bd_status read_strip(bd_builder *builder, const cJSON *json)
{
    static const bd_filter_type type = {strip, sizeof(sides), sizeof(bool)};
    return bd_add_filter(
        builder, &type,
        &(sides){bd_json_flag(json, "strip_left", true), bd_json_flag(json, "strip_right", true)});
}

const bd_component_type bd_editing_normalizers[] = {
    {BD_NORMALIZER, "Replace", read_replace},
    {BD_NORMALIZER, "Prepend", read_prepend},
    {BD_NORMALIZER, "Strip", read_strip},
    {0},
};
