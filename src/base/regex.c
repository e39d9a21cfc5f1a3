/* Expressions are interpreted, since the service's sandbox forbids the executable memory of PCRE2's JIT. */
#include "base/regex.h"

#include <ctype.h>
#include <string.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

enum {
    WORKSPACE_INTS = 2048, /* lets the search for the longest match follow 340 paths at once */
};

struct bd_matcher {
    bd_matcher_hooks hooks;
    pcre2_match_data *data;
    pcre2_match_context *limits;
};

static const pcre2_code *code_of(const bd_regex *regex)
{
    return (const pcre2_code *)regex;
}

static bd_status compile(nd_string source, uint32_t flags, bd_regex **out, bd_error *err)
{
    int code;
    *out = (bd_regex *)pcre2_compile((PCRE2_SPTR)source.bytes, source.size, flags, &code, &(PCRE2_SIZE){0},
                                     NULL);
    if (*out)
        return BD_OK;
    PCRE2_UCHAR message[256];
    pcre2_get_error_message(code, message, sizeof message);
    return code == PCRE2_ERROR_HEAP_FAILED ? bd_no_memory(err)
                                           : bd_fail(err, BD_UNSUPPORTED, "%s", (char *)message);
}

static uint32_t fact_of(const bd_regex *regex, uint32_t which)
{
    uint32_t fact = 0;
    pcre2_pattern_info(code_of(regex), which, &fact);
    return fact;
}

static bool has_caseless_flag(nd_string source)
{
    bool is_in_flags = false;
    for (size_t at = 1; at < source.size; at++) {
        char next = source.bytes[at];
        if (is_in_flags && next == 'i')
            return true;
        is_in_flags = next == '?' ? source.bytes[at - 1] == '(' : is_in_flags && isalpha((uint8_t)next);
    }
    return false;
}

/* Each search scans ahead for the letter that a match must begin or end with. If that is caseless, as in
 * (?i)a or [aA], the case that a text lacks is sought to its end, so finding all matches takes quadratic
 * time. */
static bool may_scan_for_both_cases(const bd_regex *regex, nd_string source)
{
    uint32_t units[] = {fact_of(regex, PCRE2_INFO_FIRSTCODEUNIT), fact_of(regex, PCRE2_INFO_LASTCODEUNIT)};
    for (size_t i = 0; i < BD_COUNT(units); i++) {
        int letter = (int)units[i], other = islower(letter) ? toupper(letter) : tolower(letter);
        if (other != letter && (has_caseless_flag(source) || memchr(source.bytes, other, source.size)))
            return true;
    }
    return false;
}

bd_status bd_regex_new(nd_string source, unsigned options, bd_regex **out, bd_error *err)
{
    uint32_t flags = PCRE2_UTF | PCRE2_NEVER_BACKSLASH_C |
                     (options & BD_REGEX_UNICODE_CLASSES ? PCRE2_UCP : 0) |
                     (options & BD_REGEX_MULTILINE ? PCRE2_MULTILINE : 0) |
                     (options & BD_REGEX_PLAIN_LINES ? PCRE2_DOLLAR_ENDONLY | PCRE2_ALT_CIRCUMFLEX : 0);
    BD_TRY(compile(source, flags, out, err));
    if (!may_scan_for_both_cases(*out, source))
        return BD_OK;
    bd_regex_free(*out);
    return compile(source, flags | PCRE2_NO_START_OPTIMIZE, out, err);
}

void bd_regex_free(bd_regex *regex)
{
    pcre2_code_free((pcre2_code *)regex);
}

bool bd_regex_may_match_empty(const bd_regex *regex)
{
    return fact_of(regex, PCRE2_INFO_MATCHEMPTY);
}

size_t bd_regex_lookbehind(const bd_regex *regex)
{
    return fact_of(regex, PCRE2_INFO_MAXLOOKBEHIND);
}

static int call_out(pcre2_callout_block *block, void *data)
{
    const bd_matcher_hooks *hooks = data;
    return hooks->goes_on(block->current_position, hooks->context) ? 0 : PCRE2_ERROR_CALLOUT;
}

bd_matcher *bd_matcher_new(const bd_matcher_hooks *hooks)
{
    bd_matcher *self = calloc(1, sizeof *self);
    pcre2_general_context *memory =
        pcre2_general_context_create(hooks->allocate, hooks->deallocate, hooks->context);
    if (self && memory) {
        self->hooks = *hooks;
        self->data = pcre2_match_data_create(1, memory);
        self->limits = pcre2_match_context_create(memory);
    }
    pcre2_general_context_free(memory);
    if (!self || !self->data || !self->limits) {
        bd_matcher_free(self);
        return NULL;
    }
    if (hooks->goes_on)
        pcre2_set_callout(self->limits, call_out, &self->hooks);
    return self;
}

void bd_matcher_free(bd_matcher *matcher)
{
    if (!matcher)
        return;
    pcre2_match_data_free(matcher->data);
    pcre2_match_context_free(matcher->limits);
    free(matcher);
}

static int match(const bd_regex *regex, bd_matcher *matcher, const bd_regex_search *search)
{
    PCRE2_SPTR text = (PCRE2_SPTR)(search->text.size ? search->text.bytes : "");
    uint32_t flags = PCRE2_NO_UTF_CHECK | (search->is_anchored ? PCRE2_ANCHORED : 0) |
                     (search->skips_empty ? PCRE2_NOTEMPTY : 0) |
                     (search->is_partial ? PCRE2_PARTIAL_HARD : 0);
    pcre2_set_match_limit(matcher->limits, search->step_limit);
    if (!search->wants_longest)
        return pcre2_match(code_of(regex), text, search->text.size, search->from, flags, matcher->data,
                           matcher->limits);
    int workspace[WORKSPACE_INTS];
    return pcre2_dfa_match(code_of(regex), text, search->text.size, search->from, flags, matcher->data,
                           matcher->limits, workspace, WORKSPACE_INTS);
}

bd_regex_outcome bd_regex_find(const bd_regex *regex, bd_matcher *matcher, const bd_regex_search *search,
                               size_t *start, size_t *end)
{
    int code = match(regex, matcher, search);
    if (code == PCRE2_ERROR_NOMATCH)
        return BD_REGEX_NOT_FOUND;
    if (code < 0 && code != PCRE2_ERROR_PARTIAL)
        return code == PCRE2_ERROR_NOMEMORY ? BD_REGEX_NO_MEMORY : BD_REGEX_GAVE_UP;
    const PCRE2_SIZE *found = pcre2_get_ovector_pointer(matcher->data);
    *start = found[0];
    *end = found[1];
    return code >= 0 ? BD_REGEX_FOUND : BD_REGEX_NEEDS_MORE;
}
