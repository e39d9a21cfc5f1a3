/* src/model/ops/ml/re2.h: regular expressions as ONNX's operators mean them, in RE2's syntax. A compiled one
 * is safe from any thread. */
#pragma once

#include "base/regex.h"
#include "core/array/context.h"

/* Release it whether it compiled or not. All zeros is accepted too. */
typedef struct bd_re2 {
    bd_regex *regex;
    size_t size;          /* of its source */
    bool matches_whole;   /* or else it finds the longest of the leftmost matches */
    bool may_stop_short;  /* backtracking may find a shorter match than that */
    bool is_foreign[128]; /* ASCII characters that no match holds, so that none goes on past one */
} bd_re2;

BD_MUST_USE bd_status bd_re2_compile(nd_string source, bool matches_whole, bd_re2 *out, bd_error *err);
void bd_re2_release(bd_re2 *pattern);

/* One call's searches, which share a number of steps that grows with the texts. Set `ctx` and zero the rest.
 */
typedef struct bd_re2_run {
    nd_context *ctx;
    bd_matcher *matcher;
    int64_t steps_left;
    size_t place, held_bytes;
    unsigned calls;
    bool is_too_large;
} bd_re2_run;

void bd_re2_run_release(bd_re2_run *run);
#define BD_AUTO_RE2_RUN __attribute__((cleanup(bd_re2_run_release))) bd_re2_run

/* Grants the steps for searching through a text of `size` bytes once. */
BD_MUST_USE bd_status bd_re2_begin_text(bd_re2_run *run, const bd_re2 *pattern, size_t size);

/* Searches valid UTF-8 from `from` on. match->bytes is NULL if nothing is found. BD_INVALID once the steps
 * run out. */
BD_MUST_USE bd_status bd_re2_find(bd_re2_run *run, const bd_re2 *pattern, nd_string text, size_t from,
                                  nd_string *match);
