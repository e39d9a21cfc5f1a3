#include "text/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

/* Expressions are interpreted, since the service's sandbox forbids the executable memory of PCRE2's JIT. */

enum {
    BASE_STEPS = 100000, /* that one match may take */
    STEPS_PER_BYTE = 64,
};

typedef struct matcher {
    pcre2_match_data *data;
    pcre2_match_context *limits;
} matcher;

static bd_status compile(const char *source, bd_pattern *out, bd_error *err)
{
    BD_AUTO_FREE char *translated = NULL;
    BD_TRY(bd_regex_translate(source, &translated, err));
    int code;
    out->regex = pcre2_compile((PCRE2_SPTR)translated, PCRE2_ZERO_TERMINATED,
                               PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, &code,
                               &(PCRE2_SIZE){0}, NULL);
    if (!out->regex) {
        PCRE2_UCHAR message[256];
        pcre2_get_error_message(code, message, sizeof message);
        return code == PCRE2_ERROR_HEAP_FAILED ? bd_no_memory(err)
                                               : bd_fail(err, BD_UNSUPPORTED, "%s", (char *)message);
    }
    uint32_t matches_empty = 0, lookbehind = 0;
    pcre2_pattern_info(out->regex, PCRE2_INFO_MATCHEMPTY, &matches_empty);
    pcre2_pattern_info(out->regex, PCRE2_INFO_MAXLOOKBEHIND, &lookbehind);
    if (!matches_empty && lookbehind < BD_LOOKBEHIND)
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
    pcre2_code_free(BD_TAKE(pattern->regex));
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

static matcher *new_matcher(bd_token_encoder *encoder)
{
    matcher *self = calloc(1, sizeof *self);
    pcre2_general_context *memory = pcre2_general_context_create(allocate, deallocate, encoder);
    if (self && memory) {
        self->data = pcre2_match_data_create(1, memory);
        self->limits = pcre2_match_context_create(memory);
    }
    pcre2_general_context_free(memory);
    if (self && self->data && self->limits)
        return self;
    bd_matcher_free(self);
    return NULL;
}

void bd_matcher_free(void *block)
{
    matcher *self = block;
    if (!self)
        return;
    pcre2_match_data_free(self->data);
    pcre2_match_context_free(self->limits);
    free(self);
}

static bool fail(bd_token_encoder *encoder, int code)
{
    if (encoder->has_stopped)
        return false;
    bd_stop(encoder, code == PCRE2_ERROR_NOMEMORY
                         ? bd_no_memory(encoder->err)
                         : bd_fail(encoder->err, BD_INVALID,
                                   "the tokenizer's regular expression takes too many steps on it"));
    return false;
}

static bool find_regex(const pcre2_code *regex, bd_stream *in, bool is_end, size_t *start, size_t *end)
{
    if (!in->matcher && !(in->matcher = new_matcher(in->encoder)))
        return fail(in->encoder, PCRE2_ERROR_NOMEMORY);
    const matcher *self = in->matcher;
    pcre2_set_match_limit(self->limits,
                          (uint32_t)BD_MIN(BASE_STEPS + STEPS_PER_BYTE * (in->size - in->at), UINT32_MAX));
    int code = pcre2_match(regex, (PCRE2_SPTR)in->bytes, in->size, in->at,
                           PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY | (is_end ? 0 : PCRE2_PARTIAL_HARD),
                           self->data, self->limits);
    if (code == PCRE2_ERROR_NOMATCH)
        return false;
    if (code < 0 && code != PCRE2_ERROR_PARTIAL)
        return fail(in->encoder, code);
    const PCRE2_SIZE *found = pcre2_get_ovector_pointer(self->data);
    *start = found[0];
    *end = found[1];
    return code >= 0;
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
