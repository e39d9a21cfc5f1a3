/* src/base/regex.h: regular expressions over UTF-8, in PCRE2's syntax. A compiled one is safe from any
 * thread, and a matcher belongs to one. */
#pragma once

#include "base/counted_string.h"
#include "base/status.h"
#include "base/util.h"

typedef struct bd_regex bd_regex;
typedef struct bd_matcher bd_matcher;

enum {
    BD_REGEX_UNICODE_CLASSES = 1 << 0, /* \w, \d and \b are ASCII otherwise */
    BD_REGEX_MULTILINE = 1 << 1,
    BD_REGEX_PLAIN_LINES = 1 << 2, /* a newline at the end of the text is like any other to ^ and $ */
};

/* BD_UNSUPPORTED, with PCRE2's reason, for what it cannot compile. */
BD_MUST_USE bd_status bd_regex_new(nd_string source, unsigned options, bd_regex **out, bd_error *err);

/* Accepts NULL. */
void bd_regex_free(bd_regex *regex);

bool bd_regex_may_match_empty(const bd_regex *regex);

/* How many characters it may look back. */
size_t bd_regex_lookbehind(const bd_regex *regex);

/* Each gets `context`. */
typedef struct bd_matcher_hooks {
    void *(*allocate)(size_t size, void *context); /* may refuse with NULL */
    void (*deallocate)(void *block, void *context);
    /* May be NULL. Called at each (?C) of an expression, with the place in the text; false ends the search.
     */
    bool (*goes_on)(size_t place, void *context);
    void *context;
} bd_matcher_hooks;

/* NULL if there is no memory. */
bd_matcher *bd_matcher_new(const bd_matcher_hooks *hooks);

/* Accepts NULL. */
void bd_matcher_free(bd_matcher *matcher);

typedef struct bd_regex_search {
    nd_string text; /* valid UTF-8 */
    size_t from;
    uint32_t step_limit; /* for each place where a match may begin */
    bool is_anchored;    /* the match begins at `from` */
    bool skips_empty;
    bool is_partial;    /* more text may follow */
    bool wants_longest; /* and not the one that the expression prefers. It is slower */
} bd_regex_search;

typedef enum bd_regex_outcome {
    BD_REGEX_FOUND,
    BD_REGEX_NOT_FOUND,
    BD_REGEX_NEEDS_MORE, /* what lies from *start on may become a match */
    BD_REGEX_GAVE_UP,    /* past a limit, or as `goes_on` said */
    BD_REGEX_NO_MEMORY,
} bd_regex_outcome;

/* Finds the first match. *start and *end are set only with BD_REGEX_FOUND and BD_REGEX_NEEDS_MORE. */
bd_regex_outcome bd_regex_find(const bd_regex *regex, bd_matcher *matcher, const bd_regex_search *search,
                               size_t *start, size_t *end);
