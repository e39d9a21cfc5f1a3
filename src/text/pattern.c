#include "text/pattern.h"

enum {
    BASE_STEPS = 100000, /* that one match may take */
    STEPS_PER_BYTE = 64,
};

static bd_status compile(const char *source, bd_pattern *out, bd_error *err)
{
    BD_AUTO_FREE char *translated = NULL;
    BD_TRY(bd_regex_translate(source, &translated, err));
    BD_TRY(
        bd_regex_new(bd_string(translated), BD_REGEX_UNICODE_CLASSES | BD_REGEX_MULTILINE, &out->regex, err));
    bool matches_empty = bd_regex_may_match_empty(out->regex);
    if (!matches_empty && bd_regex_lookbehind(out->regex) < BD_LOOKBEHIND)
        return BD_OK;
    bd_pattern_release(out);
    return matches_empty
               ? bd_fail(err, BD_UNSUPPORTED, "it can match the empty string")
               : bd_fail(err, BD_UNSUPPORTED, "it looks more than %d characters back", BD_LOOKBEHIND - 1);
}

bd_status bd_pattern_compile(const char *source, bd_pattern *out, bd_error *err)
{
    *out = (bd_pattern){0};
    if (compile(source, out, err) != BD_OK)
        return bd_error_prefix(err, "batchd cannot follow its regular expression \"%s\"",
                               bd_quote(bd_string(source)).text);
    return BD_OK;
}

bd_status bd_pattern_read(const cJSON *json, bd_pattern *out, bd_error *err)
{
    if (*bd_json_text(json, "Regex"))
        return bd_pattern_compile(bd_json_text(json, "Regex"), out, err);
    *out = (bd_pattern){bd_string(bd_json_text(json, "String"))};
    if (!out->literal.size)
        return bd_fail(err, BD_UNSUPPORTED,
                       "expected a \"String\" or a \"Regex\" that is not empty in its pattern");
    return BD_OK;
}

void bd_pattern_release(bd_pattern *pattern)
{
    bd_regex_free(BD_TAKE(pattern->regex));
}

/* PCRE2 frees little before the end, so what it frees stays counted. */
static void *allocate(size_t size, void *encoder)
{
    return bd_count_memory(encoder, size) ? malloc(size) : NULL;
}

static void deallocate(void *block, BD_UNUSED void *encoder)
{
    free(block);
}

static bool fail(bd_token_encoder *encoder, bd_regex_outcome outcome)
{
    if (encoder->has_stopped)
        return false;
    bd_stop(encoder, outcome == BD_REGEX_NO_MEMORY
                         ? bd_no_memory(encoder->err)
                         : bd_fail(encoder->err, BD_INVALID,
                                   "the tokenizer's regular expression takes too many steps on it"));
    return false;
}

static bool find_regex(const bd_regex *regex, bd_stream *in, bool is_end, size_t *start, size_t *end)
{
    if (!in->matcher &&
        !(in->matcher = bd_matcher_new(&(bd_matcher_hooks){allocate, deallocate, .context = in->encoder})))
        return fail(in->encoder, BD_REGEX_NO_MEMORY);
    bd_regex_search search = {
        .text = {in->bytes, in->size},
        .from = in->at,
        .step_limit = (uint32_t)BD_MIN(BASE_STEPS + STEPS_PER_BYTE * (in->size - in->at), UINT32_MAX),
        .skips_empty = true,
        .is_partial = !is_end,
    };
    bd_regex_outcome outcome = bd_regex_find(regex, in->matcher, &search, start, end);
    if (outcome == BD_REGEX_GAVE_UP || outcome == BD_REGEX_NO_MEMORY)
        return fail(in->encoder, outcome);
    return outcome == BD_REGEX_FOUND;
}

static bool find_literal(nd_string literal, const bd_stream *in, bool is_end, size_t *start, size_t *end)
{
    const char *found = memmem(in->bytes + in->at, in->size - in->at, literal.bytes, literal.size);
    if (found) {
        *start = (size_t)(found - in->bytes);
        *end = *start + literal.size;
    } else if (!is_end) {
        *start = bd_character_start(in->bytes, in->size - BD_MIN(in->size - in->at, literal.size));
    }
    return found;
}

bool bd_pattern_find(const bd_pattern *pattern, bd_stream *in, bool is_end, size_t *start, size_t *end)
{
    *start = *end = in->size;
    if (in->at == in->size || in->encoder->has_stopped)
        return false;
    if (pattern->regex)
        return find_regex(pattern->regex, in, is_end, start, end);
    if (!pattern->holds)
        return find_literal(pattern->literal, in, is_end, start, end);
    for (*start = in->at; *start < in->size; *start = *end) {
        bd_character next = bd_stream_character(in, *start);
        *end = *start + next.size;
        if (pattern->holds(next.code))
            return true;
    }
    return false;
}
